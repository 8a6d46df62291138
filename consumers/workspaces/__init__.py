"""Where an agent's files are, and where its commands run."""
