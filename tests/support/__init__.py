"""Real servers, real processes and an outside ledger, for the tests and the benchmarks."""

import time


def eventually(condition, what=None, timeout=40.0):
    """Wait until `condition()` is true, and return its value."""
    deadline, pause = time.monotonic() + timeout, 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {what or _source(condition)}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def _source(function):
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)
