"""The points in a step at which `perdure drill` stops a worker. Nothing else sets the hook."""

from collections.abc import Callable

from perdure.state.model.leases import Lease

hook: Callable[[str, Lease, str], None] | None = None


def at(point: str, lease: Lease, outcome: str = "") -> None:
    """The points are 'call', 'stream' (a model's first words), 'acted' and 'stored', in that order."""
    if hook is not None:
        hook(point, lease, outcome)
