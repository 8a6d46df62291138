"""The implementation of `perdure.testing`."""
