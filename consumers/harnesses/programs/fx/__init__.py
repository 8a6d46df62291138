"""fx as a harness."""
