"""What an app needs to submit work and follow it. It needs no agent's code and no model library."""
