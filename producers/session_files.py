"""A session's workspace, for those who look at it from outside. The coroutines run on the service's loop."""

import asyncio
from dataclasses import dataclass
from typing import Literal

from perdure.producers import patches
from perdure.producers.service import Service
from perdure.producers.session_service import SessionService
from perdure.state.common import checks, identifiers
from perdure.state.common.errors import NotFound
from perdure.state.model.trees import Tree
from perdure.state.queries import sessions
from perdure.state.queries.volumes import Volume


@dataclass(frozen=True)
class FileInfo:
    """A link has a `target`, and no `mode`. In a name, a byte that is not UTF-8 is a lone surrogate."""

    path: str
    kind: Literal["file", "link"]
    size: int
    mode: int | None
    target: str | None


async def existing(service: Service, session_id: str) -> SessionService:
    """Raises `NotFound`, so that a misspelt id does not pass for an empty session."""
    checks.text(session_id, "The session id")
    if not (await service.about_session(session_id, sessions.read(identifiers.opaque(session_id)))).head:
        raise NotFound(f"There is no session {checks.brief(session_id)}. `perdure runs` shows each run's session.")
    return SessionService(service, session_id)


async def workspace(service: Service, session_id: str) -> Volume:
    return await (await existing(service, session_id)).workspace()


async def diff(service: Service, session_id: str) -> bytes:
    volume = await workspace(service, session_id)
    return await asyncio.to_thread(patches.between, volume.seed, volume.tree)


def listing(tree: Tree) -> list[FileInfo]:
    """The files and links, in the order of their paths."""
    return [
        FileInfo(path, "file", len(node.data), node.mode, None)
        if node.kind == "file"
        else FileInfo(path, "link", len(node.data), None, node.data.decode("utf-8", "surrogateescape"))
        for path, node in sorted(tree.items())
        if node.kind != "folder"
    ]
