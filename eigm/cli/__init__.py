"""The `eigm` command."""
