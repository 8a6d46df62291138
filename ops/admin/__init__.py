"""What operators do, in Python."""
