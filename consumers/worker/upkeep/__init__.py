"""The background duties of a worker: leases, recovery, schedules and the archive."""
