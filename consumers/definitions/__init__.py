"""The objects that users declare: apps, agents, tools, retries, limits, schedules and hooks."""
