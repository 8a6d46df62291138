"""Connections to SQL databases."""
