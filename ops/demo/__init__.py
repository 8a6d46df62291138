"""`perdure demo`."""
