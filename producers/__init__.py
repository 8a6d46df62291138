"""The clients that submit work and follow it. They need no agent's code and no model library."""
