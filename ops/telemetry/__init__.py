"""A worker's logs and metrics."""
