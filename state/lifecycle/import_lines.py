"""Check the lines of an export, and turn them back into sessions as they are stored."""

import json
import re
from collections.abc import Callable, Iterator
from typing import IO, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from perdure.state.common import codec, identifiers, json_lines
from perdure.state.common.errors import CorruptData, InvalidInput
from perdure.state.common.json_lines import BadLine
from perdure.state.lifecycle.import_seeds import ImportedSeeds, as_imported
from perdure.state.lifecycle.schedules import Portable
from perdure.state.model.events import StoredEntry
from perdure.state.model.snapshot import LISTS, SETS, Snapshot, kind_of, payload_start
from perdure.state.partitions.seeds import named_by
from perdure.state.queries import invariants, volumes
from perdure.state.redis import keys
from perdure.state.schedules.records import Definition

LONGEST_LINE = 512 * 1024 * 1024

_KEY_OF_RUN = re.compile(
    r"(?:undo|children|lingering|halted|signals|receipts|listeners):(\w+)|inner:(\w+):[0-9a-z.]{1,100}"
)

_Hash = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
_RunId = Annotated[str, Field(pattern=r"^run_[0-9a-f]{20}$")]
_EntryId = Annotated[str, Field(pattern=r"^[1-9][0-9]{0,17}-[0-9]{1,18}$")]
_Handler = Annotated[str, Field(pattern=r"^[a-z]+:[A-Za-z0-9_/-]{1,130}$")]
_Count = Annotated[int, Field(ge=0, lt=10**14)]


class _Strict(BaseModel):
    """Fields that a later version adds pass through."""

    model_config = ConfigDict(strict=True, extra="allow")


class Header(_Strict):
    type: Literal["perdure-export"]
    format: int
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]


class _Session(_Strict):
    type: Literal["session"]
    id: _Hash
    top: bool
    lines: _Count


class _Entry(_Strict):
    type: Literal["entry"]
    id: _EntryId
    run: Annotated[str, Field(pattern=r"^(run_[0-9a-f]{20})?$")]
    event: dict[str, Any]


class _RunRecord(_Strict):
    id: _RunId
    session: _Hash
    handler: _Handler
    accepted: _Count
    first: _EntryId
    status: Literal["done", "failed", "cancelled"] = "done"
    deadline: _Count = 0
    parent: _RunId = ""
    root: _RunId = ""
    key: _Hash = ""
    owner: _Hash = ""
    tenant: _Hash = ""
    batch: _Hash = ""
    starter: _RunId = ""
    labels: list[_Hash] = []
    priority: _Count = 0
    debounce: _Count = 0
    quiet: _Count = 0


class _Step(_Strict):
    id: Annotated[str, Field(pattern=r"^[0-9a-z.]{1,100}$")]
    run: _RunId
    session: _Hash
    handler: _Handler
    queue: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
    place: Literal["inbox", "queued", "running", "delayed", "waiting", "nested", "uncertain", "parked", "stopped"]
    attempt: _Count
    since: _Count
    due: _Count = 0
    deadline: _Count = 0
    priority: _Count = 0
    asked_in: _Hash = ""


class _Run(_Strict):
    type: Literal["run"]
    record: _RunRecord
    content: dict[str, Any]
    counters: dict[str, str]
    steps: list[_Step]


class _StoredDocument(_Strict):
    name: str
    version: _Count
    value: dict[str, Any]


class _Document(_Strict):
    type: Literal["document"]
    revision: _Count
    document: _StoredDocument


class _Content(_Strict):
    prefix: str
    content: Any


class _State(_Strict):
    type: Literal["state"]
    key: str
    fields: dict[str, str | _Content] = {}
    items: list[str | _Content] = []


class _Scope(_Strict):
    owner: _Hash = ""
    handlers: dict[_Handler, bool] = {}


class _ScheduleState(_Strict):
    due: _Count
    tick: _Count = 0
    run: _RunId = ""
    scope: _Scope = _Scope()


class _Schedule(_Strict):
    type: Literal["schedule"]
    definition: dict[str, Any]
    state: _ScheduleState


class _Seed(_Strict):
    type: Literal["seed"]
    digest: _Hash
    files: dict[str, Any]


class _End(_Strict):
    type: Literal["end"]
    sessions: _Count
    schedules: _Count = 0


_LINE: TypeAdapter[Any] = TypeAdapter(
    Annotated[
        Header | _Session | _Entry | _Run | _Document | _State | _Schedule | _Seed | _End, Field(discriminator="type")
    ]
)


class Parsed:
    """One session, and the lines that it came from."""

    def __init__(self, number: int, line: dict[str, Any], seeds: ImportedSeeds) -> None:
        self._seeds = seeds
        self.number, self.top, self.expected = number, line["top"], line["lines"]
        self.snapshot = Snapshot(line["id"])
        self.lines_of_runs: dict[str, int] = {}
        self._lines_of_entries: list[int] = []
        self._lines = 0
        self._volumes: dict[str, volumes.Volume] = {}

    def add(self, number: int, line: dict[str, Any]) -> None:
        self._lines += 1
        if problem := getattr(self, f"_add_{line['type']}")(number, line):
            raise BadLine(number, problem)

    def check(self) -> None:
        snapshot = self.snapshot
        if self._lines != self.expected:
            raise BadLine(
                self.number, f"this session should have {self.expected} lines after it, and has {self._lines}"
            )
        if found := invariants.check_entries(snapshot.journal()):
            raise BadLine(self._lines_of_entries[found[0]], f"this entry {found[1]}")
        if missing := set(snapshot.run_ids()) ^ self.lines_of_runs.keys():
            raise BadLine(self.number, f"this session lacks the record or the entries of {min(missing)}")
        heads = {b"files:" + name.encode(): volume.head.encode() for name, volume in self._volumes.items()}
        if any(field.startswith(b"files:") and heads.get(field) != at for field, at in snapshot.own("about").items()):
            raise BadLine(self.number, "this session lacks the latest change of its files")
        if any(volume.shared not in (None, named_by(snapshot)) for volume in self._volumes.values()):
            raise BadLine(self.number, "this session names another seed than its files do")

    def _add_entry(self, number: int, line: dict[str, Any]) -> str | None:
        event, head = line["event"], self.snapshot.head or "0-0"
        if [*map(int, line["id"].split("-"))] <= [*map(int, head.split("-"))]:
            return "this entry is not later than the one before"
        if event.get("type") == "marker" and "data" in line:
            event["hash"] = codec.marker_hash(codec.to_json(line["data"]))
        if event.get("type") == "files":
            if volumes.seed_named_in(line.get("data")):
                line["data"]["seed"] = str(as_imported(line["data"]["seed"]))
            volumes.replayed(self._volumes, line["id"], event, line.get("data"), self._seeds.tree_of)
        payloads = [self._stored(line[name]) if name in line else b"" for name in ("data", "extra")]
        self.snapshot.entries.append(StoredEntry(line["id"].encode(), line["run"].encode(), _dump(event), *payloads))
        self._lines_of_entries.append(number)
        return None

    def _add_run(self, number: int, line: dict[str, Any]) -> str | None:
        id, session, hashes = line["record"]["id"], self.snapshot.session, self.snapshot.hashes
        if line["record"]["session"] != session or any(
            (s["run"], s["session"]) != (id, session) for s in line["steps"]
        ):
            return "this run, or a step of it, names another session or run"
        if self.lines_of_runs.setdefault(id, number) != number:
            return f"this run is on line {self.lines_of_runs[id]} already"
        hashes[f"run:{id}"] = {field.encode(): text.encode() for field, text in line["counters"].items()}
        hashes[f"run:{id}"] |= {field.encode(): self._stored(value) for field, value in line["content"].items()}
        hashes[f"run:{id}"][b"state"] = _dump(line["record"])
        hashes[f"steps:{id}"] = {step["id"].encode(): _dump(step) for step in line["steps"]}
        return None

    def _add_document(self, _: int, line: dict[str, Any]) -> None:
        field = identifiers.opaque(line["document"]["name"]).encode()
        docs = self.snapshot.hashes.setdefault(f"docs:{self.snapshot.session}", {})
        docs |= {field: codec.encode_inline(line["document"]), field + b":revision": b"%d" % line["revision"]}

    def _add_state(self, _: int, line: dict[str, Any]) -> str | None:
        name = line["key"]
        if kind_of(name) == "about" and "digest" in line.get("fields", ()):
            return "a session cannot be a seed"
        own = rf"(about|signals|receipts|signal_keys|inbox|forks|derived):{self.snapshot.session}|effect:[0-9a-f]{{32}}"
        of_run = _KEY_OF_RUN.fullmatch(name)
        if not re.fullmatch(own, name) and not (of_run and (of_run[1] or of_run[2]) in self.lines_of_runs):
            return f"the key {name[:100]!r} is not one of this session's"
        if kind_of(name) in (*SETS, *LISTS):
            self.snapshot.lists[name] = [self._item(name, b"", item) for item in line.get("items", ())]
        else:
            fields = {field.encode(): value for field, value in line.get("fields", {}).items()}
            if kind_of(name) == "about" and b"seed" in fields:
                self._seeds.check(ref := as_imported(fields[b"seed"]))
                fields[b"seed"] = str(ref)
            self.snapshot.hashes[name] = {field: self._item(name, field, value) for field, value in fields.items()}
        return None

    def _item(self, name: str, field: bytes, item: Any) -> bytes:
        if isinstance(item, str) != ((start := payload_start(name, field)) is None) or (
            start is not None and len(item["prefix"]) != start
        ):
            raise ValueError("a value is not of the shape that its key needs")
        if isinstance(item, str):
            return item.encode()
        if kind_of(name) == "about":
            return codec.encode_inline(item["content"])
        # What has yet to reach a session carries its large value with it.
        return (
            self._stored(item["content"])
            if field.endswith(b":error")
            else str(item["prefix"]).encode() + codec.encode(item["content"])
        )

    def _stored(self, value: Any) -> bytes:
        if not (payload := codec.encode(value)).startswith(b"@"):
            return payload
        reference = payload[: codec.REFERENCE_BYTES]
        self.snapshot.hashes.setdefault(f"values:{self.snapshot.session}", {})[reference] = payload[len(reference) :]
        return reference


def trees(
    file: IO[bytes], seeds: ImportedSeeds, on_schedule: Callable[[str, int, Portable], None] | None = None
) -> Iterator[tuple[str, list[Parsed]]]:
    """The export's id, and each session with those that belong to it. Only its end shows that the file is whole.

    `on_schedule` is given the export's id, and each schedule with the number of its line.
    """
    export, tree, count, schedules, number, ended = "", list[Parsed](), 0, 0, 0, False
    for number, line in json_lines.read(file, LONGEST_LINE):
        kind = _checked(number, line, first=not export)
        if ended or (kind == "perdure-export" and export):
            raise BadLine(number, "a second export starts here, or lines follow the end. Import one export at a time")
        if kind == "perdure-export":
            export = line["id"]
        elif kind == "schedule":
            schedules += 1
            if on_schedule:
                on_schedule(export, number, _schedule(number, line))
        elif kind == "seed" or (kind not in ("session", "end") and tree):
            try:
                seeds.add(line["digest"], line["files"]) if kind == "seed" else tree[-1].add(number, line)
            except (ValueError, RecursionError, CorruptData) as error:
                raise error if isinstance(error, BadLine) else BadLine(number, str(error)) from None
        elif kind not in ("session", "end") or not (tree or line.get("top", True)):
            raise BadLine(number, "the line of its session is missing before it")
        else:
            if tree:
                tree[-1].check()
            if tree and line.get("top", True):
                yield export, _whole(tree)
                tree = []
            if ended := kind == "end":
                if line["sessions"] != count:
                    raise BadLine(number, f"the export had {line['sessions']} sessions, and this file has {count}")
                if (had := line.get("schedules", 0)) != schedules:
                    raise BadLine(number, f"the export had {had} schedules, and this file has {schedules}")
            else:
                tree.append(Parsed(number, line, seeds))
                count += 1
    if not ended:
        raise BadLine(max(number, 1), "the file ends here, before the export does" if number else "the file is empty")


def _schedule(number: int, line: dict[str, Any]) -> Portable:
    try:
        return Portable(Definition.of(line["definition"]), line["state"])
    except InvalidInput as error:
        raise BadLine(number, f"this schedule is not valid: {str(error).rstrip('.')}") from None


def _checked(number: int, line: Any, *, first: bool) -> str:
    if first and not (isinstance(line, dict) and line.get("type") == "perdure-export"):
        raise BadLine(number, "this is not the start of a `perdure export`. For prompts, use `perdure submit --file`")
    if first and isinstance(line.get("format"), int) and line["format"] != keys.FORMAT:
        raise BadLine(
            number, f"its format is {line.get('format')!r}, and this perdure reads {keys.FORMAT}. Upgrade perdure"
        )
    try:
        return str(_LINE.validate_python(line).type)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        raise BadLine(number, f"{'.'.join(map(str, fault['loc'][1:]))[:100] or 'it'}: {fault['msg'][:200]}") from None


def _whole(tree: list[Parsed]) -> list[Parsed]:
    runs = {id for each in tree for id in each.lines_of_runs}
    for each in tree:
        for id, record in each.snapshot.runs().items():
            related = [record.get("parent", id), *map(bytes.decode, each.snapshot.lists.get(f"children:{id}", ()))]
            if missing := set(related) - runs:
                raise BadLine(each.lines_of_runs[id], f"this run needs {min(missing)}, which is not beside it")
    return tree


def _dump(record: dict[str, Any]) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode()
