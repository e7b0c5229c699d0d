"""What all models share: the contract, estimation, tracing and the saved format."""
