"""The drill, for a test."""

from collections.abc import Callable, Mapping
from typing import Any

from perdure.ops.drill.report import DrillReport


def drill(
    app: str,
    agent: str,
    prompt: Any,
    *,
    check: Callable[..., Any] | None = None,
    reset: Callable[[], Any] | None = None,
    signals: Mapping[str, Any] | None = None,
    only: str | None = None,
    real_time: bool = False,
    timeout: float = 120.0,
) -> DrillReport:
    """Do what `perdure drill` does, to `MODULE:app`. A violation raises `AssertionError`, with the whole table."""
    from perdure.ops.drill.runner import Drill

    __tracebackhide__ = True
    report = Drill(
        app, agent, prompt, check=check, reset=reset, signals=signals, only=only, real_time=real_time, timeout=timeout
    ).run()
    if report.violations:
        raise AssertionError(f"The drill found violations.\n{report}")
    return report
