"""`perdure drill`: kill a worker in every window of a run, and see what the outside world is left with."""
