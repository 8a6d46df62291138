"""What `perdure.testing` exports."""
