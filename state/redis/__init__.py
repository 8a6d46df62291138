"""Connections to Redis, its keys, and the means to call a script."""
