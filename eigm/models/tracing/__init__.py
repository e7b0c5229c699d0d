"""Knowledge tracing, alone and with item response theory."""
