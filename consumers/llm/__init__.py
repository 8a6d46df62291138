"""Model requests, and what follows from their responses."""
