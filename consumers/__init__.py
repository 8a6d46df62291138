"""Agents and tools, and the workers that run their steps."""
