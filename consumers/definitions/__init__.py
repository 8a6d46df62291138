"""What users declare: apps, agents, tools, retries, limits, schedules and hooks."""
