"""One attempt at a step."""
