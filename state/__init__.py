"""Everything that is stored, and the only code that talks to Redis."""
