"""The scripts that write, by caller."""

from perdure.state.commands import client, maintenance, nested, operator, worker

__all__ = ["client", "maintenance", "nested", "operator", "worker"]
