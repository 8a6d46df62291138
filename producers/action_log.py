"""Log the actions that a client's own scripts do. The coroutines run on the background loop."""

from collections.abc import Sequence

from perdure.producers.service import Service
from perdure.state import commands
from perdure.state.common import identifiers
from perdure.state.model.actions import Note


async def record(
    service: Service, action: str, note: Note, *, runs: Sequence[str] = (), sessions: Sequence[str] = ()
) -> None:
    """The entry is about the first of `runs`. Erasing any of them, or of `sessions`, takes it out of the log."""
    for run in runs:
        await service.about(run, commands.operator.mark(run=run))
    for session in sessions:
        await service.about_session(session, commands.operator.mark(session=session))
    about = [*runs[1:], *map(identifiers.opaque, sessions)]
    # Its runs may lie in several partitions, and every erasure looks in the first.
    await service.pipelines.first.run(
        commands.operator.record(action=action, note=note, run=runs[0] if runs else None, about=about)
    )
