"""Coding agents' command-line programs as harnesses."""
