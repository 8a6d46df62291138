"""Stored data over time: the archive, export and import, erasure, encryption keys and migrations."""
