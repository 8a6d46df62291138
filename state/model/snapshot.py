"""All of one session as it is stored: its journal, and its other keys by their names within the namespace."""

import hashlib
import json
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from perdure.state.common import codec, identifiers
from perdure.state.common.errors import CorruptData
from perdure.state.model.events import Entry, StoredEntry, parse_entry

SETS = ("children", "lingering", "halted", "forks", "derived")
LISTS = ("undo", "signals", "listeners", "inbox")

_MAGIC = b"perdure session 1\n"
_RUN_PAYLOADS = re.compile(rb"context|error|.*:(input|error|output|given|check|waits|original|undo_input)")

Write = tuple[bytes, ...]
"""A command of state/lua/lib/sessions/writes.lua, a key's name, and arguments."""


@dataclass
class Snapshot:
    session: str
    entries: list[StoredEntry] = field(default_factory=list)
    hashes: dict[str, dict[bytes, bytes]] = field(default_factory=dict)
    lists: dict[str, list[bytes]] = field(default_factory=dict)
    """With the sets."""
    has_backlog: bool = False

    @property
    def head(self) -> str:
        return self.entries[-1].id.decode() if self.entries else ""

    @property
    def exists(self) -> bool:
        return bool(self.entries or any(self.hashes.values()) or any(self.lists.values()))

    @property
    def is_part(self) -> bool:
        """Whether it is a child's, a notice's or a check's, and so belongs to another session."""
        return b"part_of" in self.own("about") or any("parent" in run for run in self.runs().values())

    def name(self) -> str | None:
        """The id that the app gave it. It is stored only with a run or a fork."""
        with suppress(CorruptData, AttributeError, KeyError):
            for id in self.run_ids():
                return str(codec.decode(self.whole(self.hashes[f"run:{id}"][b"context"])).get("session", id))
            for entry in self.entries[:1]:
                return str(codec.decode(self.whole(entry.data))["fork"]) if b'"forked"' in entry.event else None
        return None

    def own(self, kind: str) -> dict[bytes, bytes]:
        return self.hashes.get(f"{kind}:{self.session}", {})

    def members(self, kind: str) -> list[str]:
        return [member.decode() for member in self.lists.get(f"{kind}:{self.session}", ())]

    def run_ids(self) -> list[str]:
        named = dict.fromkeys(entry.run.decode(errors="replace") for entry in self.entries)
        return list(filter(identifiers.is_run_id, named))

    def runs(self) -> dict[str, dict[str, Any]]:
        """Their records. One that is damaged or missing is empty."""
        return {id: record(self.hashes.get(f"run:{id}", {}).get(b"state")) for id in self.run_ids()}

    def steps(self, run_id: str) -> list[dict[str, Any]]:
        return list(map(record, self.hashes.get(f"steps:{run_id}", {}).values()))

    def events(self, containing: bytes) -> Iterator[tuple[str, dict[str, Any]]]:
        return ((entry.run.decode(), record(entry.event)) for entry in self.entries if containing in entry.event)

    def parts(self) -> list[str]:
        """The sessions that belong to this one. A map's children that never started are among them."""
        spawned = [(run, event) for run, event in self.events(b'"spawned"') if event.get("type") == "spawned"]
        children = [
            id for run, event in spawned for id in identifiers.child_run_ids(run, event["step"], event["total"])
        ]
        return [*map(identifiers.opaque, children), *self.members("derived")]

    def effects(self) -> list[str]:
        """The hashes of the business keys that it has acted under."""
        records = [
            *(event for _, event in self.events(b'"effect"')),
            *(s for id in self.run_ids() for s in self.steps(id)),
        ]
        return list(dict.fromkeys(each["effect"] for each in records if "effect" in each))

    def whole(self, payload: bytes) -> bytes:
        if not payload.startswith(b"@"):
            return payload
        return payload[codec.REFERENCE_BYTES :] or self.own("values").get(payload, payload)

    def journal(self) -> Iterator[Entry]:
        for entry in self.entries:
            yield parse_entry(entry._replace(data=self.whole(entry.data), extra=self.whole(entry.extra)), whole=True)

    def writes(self, *, journal: str, prefix: str = "") -> Iterator[Write]:
        """What stores it, with the journal under that name, and the other keys' names after the prefix."""
        yield from ((b"XADD", journal.encode(), *entry) for entry in self.entries)
        for name, fields in self.hashes.items():
            yield from ((b"HSETNX", (prefix + name).encode(), *pair) for pair in fields.items())
        for name, items in self.lists.items():
            for place, item in enumerate(items):
                stored = (prefix + name).encode()
                yield (b"SADD", stored, item) if kind_of(name) in SETS else (b"RPUSH", stored, b"%d" % place, item)

    def for_archive(self) -> bytes:
        """Its journal, values, documents and the runs that can never go on. See docs/reference/format.md."""
        runs = [f"run:{id}" for id, run in self.runs().items() if run.get("status") in ("done", "cancelled")]
        names = [f"values:{self.session}", f"docs:{self.session}", *runs]
        items = [[b"", *entry] for entry in self.entries]
        items += [[name.encode(), *pair] for name in names for pair in self.hashes.get(name, {}).items()]
        body = b"".join(struct.pack("!I", len(part)) + part for item in items for part in item)
        return _MAGIC + hashlib.sha256(body).digest() + body

    @classmethod
    def from_archive(cls, session: str, data: bytes) -> "Snapshot":
        body = memoryview(data)[len(_MAGIC) + 32 :]
        if not data.startswith(_MAGIC + hashlib.sha256(body).digest()):
            problem = "is damaged" if data else "is missing"
            raise CorruptData(f"The archive's copy of the session {session} {problem}. Restore the archive's backup.")
        snapshot, parts = cls(session), _parts(body)
        for name in parts:
            if name:
                snapshot.hashes.setdefault(name.decode(), {}).update([(next(parts), next(parts))])
            else:
                snapshot.entries.append(StoredEntry(*islice(parts, len(StoredEntry._fields))))
        return snapshot


def kind_of(name: str) -> str:
    return name.partition(":")[0]


def record(text: bytes | None) -> dict[str, Any]:
    try:
        return found if isinstance(found := json.loads(text or b"{}"), dict) else {}
    except ValueError:
        return {}


def payload_start(name: str, field: bytes = b"") -> int | None:
    """Where users' content begins in a hash's field or a list's item. None if it holds none."""
    match kind_of(name):
        case "values":
            return 0
        case "run" if _RUN_PAYLOADS.fullmatch(field):
            return 0
        case "docs" if b":" not in field:
            return 0
        case "about" if field == b"model":
            return 0
        case "inner" if field.endswith((b":error", b":context")):
            return 0
        case "inner" if b"#" in field:
            return 56  # a child's run and session
        case "signals":
            return 32  # the hash of its name
    return None


def _parts(body: memoryview) -> Iterator[bytes]:
    at = 0
    while at < len(body):
        start = at + 4
        at = start + struct.unpack_from("!I", body, at)[0]
        yield bytes(body[start:at])
