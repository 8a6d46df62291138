"""What is stored and what it means. Nothing here does any I/O."""
