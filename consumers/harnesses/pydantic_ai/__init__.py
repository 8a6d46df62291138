"""A Pydantic AI agent as a harness."""
