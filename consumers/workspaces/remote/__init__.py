"""Sandboxes that a service hosts. Their files stay there, and only the ids of snapshots are stored."""
