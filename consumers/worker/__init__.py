"""The worker: a supervisor that holds the leases, and child processes that run the steps."""
