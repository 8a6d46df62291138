"""The scripts that write, by caller."""

from perdure.state.commands import client, maintenance, nested, operator, schedules, worker

__all__ = ["client", "maintenance", "nested", "operator", "schedules", "worker"]
