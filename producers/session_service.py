"""The clients' operations on a whole session. The coroutines run on the background loop."""

import asyncio
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from perdure.producers.service import Service
from perdure.state import commands
from perdure.state.common import checks, codec, identifiers
from perdure.state.common.errors import Conflict, InvalidInput, NotFound, SessionBusy
from perdure.state.model import documents, events, prompts, trees
from perdure.state.model.documents import Document, Stored
from perdure.state.model.events import Entry, entry_order
from perdure.state.model.exchanges import CallResult, Exchange, Message, Turn
from perdure.state.model.history import History
from perdure.state.model.trees import HARNESS, WORKSPACE, FilesEdit
from perdure.state.model.usage import Usage
from perdure.state.partitions import forks, seeds
from perdure.state.queries import folding, sessions, volumes
from perdure.state.queries import runs as run_queries
from perdure.state.queries.live import Position
from perdure.state.queries.snapshots import Located
from perdure.state.queries.volumes import Seed, Volume
from perdure.state.redis import partitions
from perdure.state.redis.pipeline import Pipeline
from perdure.state.redis.scripts import Call

T = TypeVar("T")

_ERASED_MEANWHILE = "The session was erased while it was being forked."
_HELD_SECONDS, _HELD_POLL_SECONDS = 10.0, 0.05


@dataclass(frozen=True)
class DocumentSnapshot:
    """`revision` is 0 for a document that was never written."""

    value: Any
    revision: int


class SessionService:
    def __init__(self, service: Service, id: str) -> None:
        self._service, self._id, self._session = service, id, identifiers.opaque(id)

    async def messages(self) -> list[Message]:
        return list((await folding.fold(await self._pipeline(), self._session, None)).messages())

    async def usage(self) -> Usage:
        return (await self._run(sessions.read(self._session))).usage

    async def snapshot(self, document: Document | str) -> DocumentSnapshot:
        stored = await self._stored(document)
        return DocumentSnapshot(documents.load(document, stored), stored.revision)

    async def update_doc(self, document: Document | str, value: Any, revision: int) -> int:
        name, deadline = documents.name_of(document), time.monotonic() + _HELD_SECONDS
        plain, stored = documents.to_plain(document, value), await self._stored(document)
        documents.load(document, stored)  # older code must not write over a newer version
        verdict, edit = "held" if stored.revision == revision else "stale", documents.edit(document, stored, plain)
        while verdict == "held" and (verdict := await self._amend(edits=[edit])) == "held":
            if time.monotonic() > deadline:
                raise SessionBusy(
                    f"A running tool is writing the document {name!r}. Read it again once that has ended."
                )
            await asyncio.sleep(_HELD_POLL_SECONDS)
        if verdict == "stale":
            raise Conflict(f"The document {name!r} is no longer at revision {checks.brief(revision)}. Read it again.")
        if verdict == "full":
            raise Conflict("A session holds at most 64 documents. Keep related state in one.")
        return revision + 1

    async def files(self) -> dict[str, bytes]:
        return trees.files_of((await self._volume(WORKSPACE)).tree)

    async def workspace(self) -> Volume:
        return await self._volume(WORKSPACE)

    async def write_files(self, files: object) -> None:
        verdict = "stale"
        while verdict == "stale":
            volume = await self._volume(WORKSPACE)
            trees.put_all(tree := dict(volume.tree), files, "the files")
            edit = await asyncio.to_thread(volume.edit, tree)
            verdict = await self._amend(idle=True, files=[edit]) if edit else "ok"
        if verdict == "busy":
            raise SessionBusy("The session has an active run, which may be using its files. Wait for it to end.")

    async def append(self, messages: object, role: str) -> None:
        listed = [{"role": role, "content": messages}] if isinstance(messages, str) else messages
        listed = [listed] if isinstance(listed, Message | Mapping) else checks.several(listed, "The messages")
        plain = codec.plain_input([each.to_plain() for each in _exchanges(listed)], "The messages")
        if plain:
            await self._amend(entries=[commands.client.entry("appended", plain)])

    async def reset(self) -> None:
        if await self._amend(idle=True, entries=[commands.client.entry("context", {}, "reset")]) == "busy":
            raise SessionBusy("The session has an active run, which needs its context. Cancel it, or wait for it.")

    async def set_model(self, model: str | None) -> None:
        if model is not None and ":" not in checks.text(model, "The model's name"):
            raise InvalidInput(f"The model's name is {checks.brief(model)}: pass 'PROVIDER:MODEL', or None.")
        await self._amend(model=model or "", entries=[commands.client.entry("model", model or None)])

    async def fork(self, new_id: str | None, at: str | None) -> str:
        checks.optional_text(new_id, "The fork's id")
        return await self.fork_at(new_id, await self._entry_at(at))

    async def fork_at(self, new_id: str | None, until: str, state_until: str | None = None) -> str:
        """Both are entries. The documents and files may be taken from a later one than the conversation."""
        pipeline = await self._pipeline()
        new_id = _fork_id(pipeline) if new_id is None else new_id
        said, docs, checkpoint, model, handed = History(), dict[str, Stored](), None, None, None
        heads: dict[str, str] = {}
        async for entry in run_queries.journal(pipeline, self._session, files=True):
            if entry_order(entry.id) <= entry_order(until):
                said.apply(entry)
                checkpoint = entry.id if isinstance(entry.event, events.Checkpoint) else checkpoint
                handed = _handed_after(entry, handed)
            if isinstance(entry.event, events.DocumentEdit):
                before = docs[entry.data["name"]].value if entry.data["name"] in docs else {}
                docs[entry.data["name"]] = Stored(
                    documents.patched(before, entry.data["patch"]), entry.data["version"], 0
                )
            elif isinstance(entry.event, events.FilesEdit):
                heads[entry.event.volume] = entry.id
            elif isinstance(entry.event, events.Checkpoint) and entry.event.reason == "reset":
                heads.pop(HARNESS, None)
            model = entry.data if entry.event.type == "model" else model
            if entry_order(entry.id) >= entry_order(state_until or until):
                break
        entries = [
            commands.client.entry(
                "forked", {"session": self._id, "entry": until, "fork": new_id} | ({"handed": handed} if handed else {})
            ),
            commands.client.entry("appended", [exchange.to_plain() for exchange in said.exchanges()]),
        ]
        if checkpoint is not None:
            context = await folding.fold(pipeline, self._session, checkpoint, until=until)
            kept = [exchange.to_plain() for exchange in context.exchanges()]
            entries.append(commands.client.entry("context", {"summary": context.summary, "started": kept}, "fork"))
        if max(len(entry["data"]) for entry in entries) > codec.MAX_RESULT_BYTES:
            raise InvalidInput("The session holds over 64 MiB of conversation, which is too much to fork.")
        edits = [documents.edit(name, Stored({}, doc.version, 0), doc.value) for name, doc in docs.items()]
        copied = {name: await self._volume(name, head) for name, head in heads.items()}
        files = [edit for volume in copied.values() if (edit := await asyncio.to_thread(_copy_of, volume))]
        workspace = copied.get(WORKSPACE, Volume(WORKSPACE))
        entries += [] if model is None else [commands.client.entry("model", model)]
        fork, target = identifiers.opaque(new_id), await pipeline.all.of_session(new_id)
        inherited, permit = None, None if target is pipeline else identifiers.new_token()
        if permit:
            await target.run(forks.permit_fork(source=self._session, fork=fork, permit=permit))
            if (inherited := await pipeline.run(forks.list_fork(source=self._session, fork=fork))) is None:
                raise NotFound(_ERASED_MEANWHILE)
        call = commands.client.amend(
            fork,
            new=True,
            source=self._session,
            inherited=inherited,
            permit=permit,
            entries=entries,
            model=model,
            handed=" ".join(handed) if handed else None,
            seed=workspace.shared and str(workspace.shared),
            edits=edits,
            files=files,
        )
        async with seeds.holding(Located(target, fork), workspace.shared, seeds.content(workspace.seed)):
            verdict = await target.run(call)
        if verdict == "erased":
            raise NotFound(_ERASED_MEANWHILE)
        if verdict == "exists":
            raise Conflict(f"The session {checks.brief(new_id)} exists. Give the fork a new id.")
        return new_id

    async def _pipeline(self) -> Pipeline:
        return await self._service.pipelines.of_session(self._id)

    async def _run(self, call: Call[T]) -> T:
        return await self._service.about_session(self._id, call)

    async def _volume(self, name: str, at: str | None = None) -> Volume:
        return await volumes.load(await self._pipeline(), self._session, Volume(name), at=at)

    async def _entry_at(self, at: str | None) -> str:
        found = None
        if at is None:
            found = (await self._run(sessions.read(self._session))).head
        elif checks.text(at, "at=").startswith("run_"):
            run, _, step = at.partition(":")
            if (await self._service.about(run, run_queries.journal_of(run))).session == self._session:
                async for entry in run_queries.run_journal(await self._pipeline(), run):
                    event = entry.event
                    if (isinstance(event, events.Marker) and event.step == step) or (
                        event.type == "ended" and not step
                    ):
                        found = entry.id
        else:
            (position := Position(self._session)).move_to(at)
            found = position.entry
        if found is None:
            what = "nothing" if at is None else f"no finished step or run {checks.brief(at)}"
            raise NotFound(f"The session has {what} to fork at.")
        return found

    async def _stored(self, document: Document | str) -> Stored:
        return (await self._run(sessions.read(self._session, document=documents.name_of(document)))).document

    async def _amend(self, **change: Any) -> str:
        return await self._run(commands.client.amend(self._session, **change))


def _handed_after(entry: Entry, before: list[str] | None) -> list[str] | None:
    """The agents that the conversation has gone through."""
    event = entry.event
    if isinstance(event, events.Checkpoint) and event.reason == "reset":
        return None
    if event.type == "forked" or (isinstance(event, events.Marker) and hasattr(event, "usage")):
        handed: list[str] | None = entry.data.get("handed", before) if isinstance(entry.data, dict) else before
        return handed if handed and handed[1:] else None
    return before


def _copy_of(source: Volume) -> FilesEdit | None:
    return Volume(source.name).edit(source.tree, seed=Seed(source.seed, source.shared) if source.seeded else None)


def _fork_id(pipeline: Pipeline) -> str:
    """One that keeps the fork in its source's partition."""
    return partitions.new_id(pipeline.partition, len(pipeline.all), lambda: f"fork_{secrets.token_hex(10)}")


def _exchanges(messages: list[Any]) -> list[Exchange]:
    exchanges: list[Exchange] = []
    for number, given in enumerate(messages, 1):
        message = _message(given, number)
        if not exchanges or (message.role == "user" and exchanges[-1].turns):
            exchanges.append(Exchange("", [], taken=True))
        exchange = exchanges[-1]
        if message.role == "user":
            exchange.prompts.append(
                prompts.to_plain([message.content, *message.files] if message.files else message.content)
            )
        elif message.role == "assistant":
            parts: list[dict[str, Any]] = [{"part_kind": "text", "content": codec.well_formed(message.content)}] * bool(
                message.content
            )
            for call in message.tool_calls:
                plain = codec.plain_input(call.arguments, f"A call in message {number}")
                arguments = codec.well_formed(codec.as_text(plain))
                parts.append(
                    {"part_kind": "tool-call", "tool_name": call.name, "tool_call_id": call.id, "args": arguments}
                )
            exchange.turns.append(Turn({"response": {"parts": parts}}))
        else:
            ids = [call.id for call in exchange.turns[-1].calls()] if exchange.turns else []
            if message.tool_call_id not in ids:
                raise InvalidInput(f"Message {number} is a tool's result, and the message before it has no such call.")
            exchange.turns[-1].results[ids.index(message.tool_call_id) + 1] = CallResult(
                message.content, not message.is_error, tuple(message.files)
            )
    return exchanges


def _message(given: object, number: int) -> Message:
    if isinstance(given, Mapping) and given.keys() == {"role", "content"}:
        given = Message(given["role"], given["content"])
    if not isinstance(given, Message) or not isinstance(given.content, str):
        raise InvalidInput(
            f"Message {number} is {checks.brief(given)}: pass a Message, or a mapping of role and text content."
        )
    checks.choice(given.role, f"The role of message {number}", ("user", "assistant", "tool"))
    if not isinstance(given.files, list | tuple) or not all(isinstance(each, prompts.File) for each in given.files):
        raise InvalidInput(f"The files of message {number} are {checks.brief(given.files)}: pass a list of Files.")
    return given
