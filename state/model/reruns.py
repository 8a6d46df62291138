"""What a rerun keeps of a run, and which of that run's effects it may repeat. All is read from snapshots."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NotRequired, TypedDict

from perdure.state.common import checks, codec, handlers, identifiers
from perdure.state.common.errors import InvalidInput, NotFound
from perdure.state.model import attachments, prompts, step_ids
from perdure.state.model.events import StoredEntry, entry_order
from perdure.state.model.history import History
from perdure.state.model.observations import PATCHED, UNPATCHED, WAIVED, Observations
from perdure.state.model.recorded import Journal, Recorded
from perdure.state.model.snapshot import record
from perdure.state.model.status_text import COMMITTED_EARLY

_NAMES_SHOWN = 20

Event = tuple[StoredEntry, dict[str, Any]]


@dataclass(frozen=True)
class Effect:
    """A finished call of a `never` tool or step, or a `ctx.transaction`."""

    run_id: str
    step: str
    name: str
    """The tool's or the `ctx.step`'s."""
    has_key: bool
    has_compensation: bool
    is_unknown: bool
    """It stands for half a transaction, or for what a run did that still goes on or whose history is gone."""


class Acted(NamedTuple):
    """An effect as the journal has it. The first release did not store whether it can be undone."""

    run: str
    step: str
    name: str
    has_key: bool
    undoable: bool
    handler: str | None
    """Unless it is a step inside a tool."""
    is_unknown: bool = False


class KeptOperation(TypedDict):
    kind: str
    name: str | None
    """Only a step's is known."""
    seen: int
    """How many records of observations came before it."""
    at: int
    """When it finished, or 0 if it has no result to keep."""
    failed: bool
    value: Any
    """Its result or its error. For children, how each ended."""
    attachments: NotRequired[str | None]
    effects: list[Any]
    """Each is an `Acted`, for a rerun of the rerun."""


class KeptWorkflow(TypedDict):
    operations: dict[str, KeptOperation]
    """By the hashes of their names, in the order in which they began."""
    patches: dict[str, bool]
    records: list[str]
    """Of its observations."""
    until: int
    """The time of the point from which the rerun goes on."""


class Plan(NamedTuple):
    input: Any
    kept: Any
    repeats: list[Acted]
    fork_at: tuple[str, str] | None = None
    """For an agent: the last entries of the conversation, and of the documents and files."""


def name_hash(operation: str) -> str:
    return operation.rpartition(".")[2]


class Tree:
    """A run that has ended. `journals` are by session, and `ends` say how each of its children ended."""

    def __init__(self, run: str, journals: Mapping[str, Journal], journal: Journal, ends: Mapping[str, Any]) -> None:
        self._run, self._journals, self._journal, self._ends = run, journals, journal, ends
        self._own = _entries_of(journal, run)
        self._kept_before = journal.content(journal.snapshot.hashes[f"run:{run}"].get(b"rerun:given", b""))
        """If the run is a rerun itself."""

    def plan(self, handler: str, from_step: str | None) -> Plan:
        return self._of_agent(from_step or "1") if handler.startswith("agent:") else self._of_task(from_step)

    def _of_task(self, from_step: str | None) -> Plan:
        step = str(max((int(e["step"]) for _, e in self._own if str(e.get("step")).isdigit()), default=1))
        input, recorded = self._journal.arguments_of_task(self._run, step), Recorded(self._journal, self._run, step)
        before = (step == "1" and self._kept_before) or {"operations": {}, "patches": {}, "records": []}
        # A marker has all the records, and the memos only those that the run has added.
        inherited = len(before["records"])
        seen = Observations([*before["records"], *recorded.observations[inherited * recorded.is_finished :]])
        begun: dict[str, KeptOperation] = before["operations"] | dict(self._operations(recorded, seen, inherited))
        start = None if from_step is None else identifiers.opaque(from_step)[:16]
        if start not in begun and from_step not in (None, "1", step):
            known = [checks.brief(each["name"]) for each in begun.values() if each["name"] is not None]
            raise NotFound(
                f"Run {self._run} has no step {checks.brief(from_step)}. "
                f"Its steps are: {', '.join(known[:_NAMES_SHOWN]) or 'none'}{', ...' * (len(known) > _NAMES_SHOWN)}."
            )
        earlier = list(begun)[: list(begun).index(start)] if start in begun else []
        kept = {name: begun[name] for name in earlier}
        repeats = [
            Acted(*acted)
            for name, each in begun.items()
            if not (name in kept and each["at"])
            for acted in each["effects"]
        ]
        repeats += self._acted(self._journal, self._run, self._journal.own.get((self._run, step), ()))
        if start not in begun:
            return Plan(input, None, repeats)
        patches = before["patches"] | {name_hash(id): is_taken for id, is_taken in seen.patches.items()}
        until = max([1, *(each["at"] for each in kept.values())])
        # The ids of a later pass's timeouts would be others in the new run.
        records = _records_before(seen.records, begun, start) if step == "1" else []
        return Plan(input, KeptWorkflow(operations=kept, patches=patches, records=records, until=until), repeats)

    def _operations(
        self, recorded: Recorded, seen: Observations, inherited: int
    ) -> Iterator[tuple[str, KeptOperation]]:
        journal = self._journal
        for id in dict.fromkeys(event["step"] for _, event in journal.inside.get((self._run, recorded.step), ())):
            if (memo := recorded.memos.get(id)) is None:
                continue
            kind, effects = recorded.kind(id), list(self._acted(journal, self._run, journal.own[self._run, id]))
            name = recorded.step_input(id)["name"] if kind == "step" else None
            records = inherited + journal.own[self._run, id][0][1].get("seen", 0)
            found = KeptOperation(kind=kind, name=name, seen=records, at=0, failed=False, value=None, effects=effects)
            if kind == "children" and memo["ended"] == memo["total"]:
                ends = [self._ends.get(recorded.child(id, index)) for index in range(memo["total"])]
                if None not in ends:
                    found["value"], _, found["attachments"] = attachments.store(ends)
                    found["at"] = memo.get("at", 1)
            elif "entry" in memo and not (kind == "signal" and id in seen.abandoned):
                entry = journal.by_id[memo["entry"]]
                found["value"], found["attachments"] = (
                    journal.content(entry.data),
                    record(entry.event).get("attachments"),
                )
                found["at"] = entry_order(memo["entry"])[0]
            elif memo.get("failed"):
                found["value"], found["failed"], found["at"] = codec.decode(recorded.error(id)), True, memo.get("at", 1)
            yield name_hash(id), found

    def _of_agent(self, from_step: str) -> Plan:
        place, intents = step_ids.place_of(from_step), [e for _, e in self._own if e.get("type") == "intent"]
        if from_step != "1" and any(intent.get("harness") for intent in intents):
            raise InvalidInput("A harness has a loop of its own, so it can be rerun only from its start.")
        steps = list(dict.fromkeys(e["step"] for e in intents if step_ids.place_of(e["step"])))
        if place is None or from_step not in ("1", *steps):
            raise NotFound(
                f"Run {self._run} has no step {checks.brief(from_step)}. Give a request or a call of the agent: "
                f"{', '.join(steps[:_NAMES_SHOWN]) or '1'}{', ...' * (len(steps) > _NAMES_SHOWN)}."
            )
        if from_step == "1":
            return self._from_start()
        until, kept, calls = self._before(str(place.turn), "marker"), None, dict[str, Any]()
        state_until = self._before(from_step, "document", "files", "marker") if place.call else until
        if place.call:
            edited = {
                e.get("step")
                for entry, e in self._own
                if e.get("type") in ("document", "files") and _is_after(entry, state_until)
            }
            exchange = self._fold(self._own[-1][0].id.decode()).started[self._run]
            turn = next(each for each in exchange.turns if each.number == place.turn)
            calls = {
                str(number): [result.labelled_text(), result.ok]
                for number, result in turn.results.items()
                if number not in (place.call, turn.marker.get("accepted")) and f"{place.turn}.{number}" not in edited
            }
            of_kept = [(call, each) for call, each in self._effects_by_call(place.turn) if call in calls]
            kept = {"response": turn.marker["response"], "calls": calls, "effects": of_kept}

        later = (each for each in self._own if _turn_of(each[1]) > place.turn)
        repeats = [each for call, each in self._effects_by_call(place.turn) if call not in calls]
        repeats += self._acted(self._journal, self._run, later)
        if place.turn == 1:
            return Plan(self._from_start().input, kept, repeats, (self._before("1", "intent"), state_until))
        return Plan([], kept, repeats, (until, state_until))

    def _effects_by_call(self, turn: int) -> list[tuple[str, Acted]]:
        """Of one response's calls, with those that a rerun has kept."""
        before = self._kept_before["effects"] if turn == 1 and self._kept_before else ()
        found, by_call = [(call, Acted(*each)) for call, each in before], dict[str, list[Event]]()
        for entry, event in self._own:
            number, call, *_ = f"{event.get('step')}.".split(".")
            if number == str(turn):
                by_call.setdefault(call, []).append((entry, event))
        return found + [
            (call, each) for call, own in by_call.items() for each in self._acted(self._journal, self._run, own)
        ]

    def _from_start(self) -> Plan:
        """The prompts that joined it before its first response are part of its input."""
        history = self._fold(self._before("1", "marker"))
        exchange = history.started.get(self._run) or history.unstarted.get(self._run)
        said = exchange.prompts if exchange else [self._journal.content(self._own[0][0].data)]
        until, repeats = self._before("1", "intent"), self._acted(self._journal, self._run, self._own)
        inherited = [Acted(*each) for _, each in self._kept_before["effects"]] if self._kept_before else []
        return Plan(prompts.joined(said), None, [*inherited, *repeats], (until, until))

    def _before(self, step: str, *kinds: str) -> str:
        """The session's entry before the step's first of these kinds, or else before the run's end."""
        found = (entry for entry, event in self._own if event.get("step") == step and event.get("type") in kinds)
        entries = self._journal.snapshot.entries
        return entries[max(entries.index(next(found, self._own[-1][0])) - 1, 0)].id.decode()

    def _fold(self, until: str) -> History:
        history = History()
        for entry in self._journal.snapshot.journal():
            history.apply(entry)
            if entry.id == until:
                break
        return history

    def _acted(self, journal: Journal, run: str, entries: Iterable[Event]) -> Iterator[Acted]:
        """The effects in these entries, and in the runs that they start."""
        called: dict[str, tuple[str, str | None]] = {}
        for entry, event in entries:
            step, kind = event.get("step", ""), event.get("type")
            if kind == "intent" and ("." not in step or step_ids.place_of(step)):
                if event["replay"] == "never":
                    called[step] = handlers.parse(event["handler"]).name, event["handler"]
            elif kind == "intent" and (input := journal.content(entry.data)):
                if event["replay"] == "never" or "transaction" in input:
                    called[step] = input["name"], None
            elif kind == "marker" and step in called and event["ok"] and "reused" not in event:
                name, handler = called[step]
                yield Acted(run, step, name, "effect" in event, "undoable" in event, handler)
            elif kind == "aborted" and step in called and COMMITTED_EARLY in str(journal.content(entry.data)):
                yield Acted(run, step, called[step][0], False, False, None, is_unknown=True)
            for other in runs_started_by(run, event):
                own = self._journals.get(identifiers.opaque(other))
                if own is not None:
                    yield from self._acted(own, other, _entries_of(own, other))
                if ("started" in event and own is None) or (own is not None and not _is_whole(own, other)):
                    yield Acted(other, "", f"all that {other} did", False, False, None, is_unknown=True)


def runs_started_by(run: str, event: Mapping[str, Any]) -> list[str]:
    if event.get("type") == "spawned":
        return identifiers.child_run_ids(run, event["step"], event["total"])
    return [event["started"]] if "started" in event else []


def _is_whole(journal: Journal, run: str) -> bool:
    """Not if it still goes on, or if it has restarted and its first passes are gone."""
    state = record(journal.snapshot.hashes.get(f"run:{run}", {}).get(b"state"))
    return "status" in state and ((run, "1") in journal.own or not journal.own)


def _records_before(records: list[str], begun: Mapping[str, KeptOperation], start: str) -> list[str]:
    """The observations that a rerun is given again, so that its races have the same winners. Each keeps its place."""
    names, found = list(begun), list[str]()
    for text in records[: max(begun[name]["seen"] for name in names[: names.index(start) + 1])]:
        winners = (begun.get(name_hash(item)) for item in text.split() if item[0].isdigit())
        if any(each is not None and not each["at"] for each in winners):
            break
        found.append("" if text.startswith((PATCHED, UNPATCHED, WAIVED)) else text)
    return found


def _entries_of(journal: Journal, run: str) -> list[Event]:
    return [(entry, record(entry.event)) for entry in journal.snapshot.entries if entry.run.decode() == run]


def _turn_of(event: Mapping[str, Any]) -> int:
    turn = str(event.get("step")).partition(".")[0]
    return int(turn) if turn.isdigit() else 0


def _is_after(entry: StoredEntry, other: str) -> bool:
    return entry_order(entry.id.decode()) > entry_order(other)
