"""One attempt at a step, and the nested operations inside it."""
