"""`perdure drill`: kill a worker in every window of a run, and check the effects on the outside world."""
