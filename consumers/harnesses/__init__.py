"""Agents that were written for something else, with perdure's guarantees."""
