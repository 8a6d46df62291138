"""A LangGraph graph as a harness."""
