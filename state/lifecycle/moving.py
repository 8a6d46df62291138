"""Move a namespace from one server to a cluster. Neither takes other writes meanwhile, so any stage can repeat."""

import asyncio
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

from perdure.state import commands
from perdure.state.common import identifiers
from perdure.state.common.errors import Conflict, InvalidInput, NotFound, PerdureError, StoreUnavailable
from perdure.state.common.waiting import all_of
from perdure.state.lifecycle import archiver, export_lines, importing, schedules, writes
from perdure.state.lifecycle.archiver import Progress
from perdure.state.model.snapshot import Snapshot, Write, kind_of, record
from perdure.state.partitions import seeds, settings
from perdure.state.queries import actions as action_queries
from perdure.state.queries import runs as run_queries
from perdure.state.queries import snapshots
from perdure.state.queries.snapshots import Located
from perdure.state.queries.volumes import SeedRef
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.redis.scripts import Call, script

_TREES_AT_ONCE = 200
_ELSEWHERE = "This namespace has been moved already, to another cluster than this one."
_IN_FIRST_PARTITION = (b"paused", b"read_keys", b"listed_runs")
_IN_EVERY_PARTITION = (b"archive", b"version", b"newest", b"clock_skip", b"last_stamp")


@dataclass(frozen=True)
class Moved:
    """`sessions` leaves out those of child runs and notices. All are 0 if an earlier call had copied everything."""

    sessions: int
    runs: int
    unfinished_runs: int
    schedules: int = 0


@dataclass(frozen=True)
class Aborted:
    was_moving: bool
    deleted_copy: bool
    """Whether the cluster had an unfinished copy."""


class Departure(NamedTuple):
    state: Literal["empty", "here", "moving", "moved"]
    move: str
    """The id of its latest move: the server's own part, a dash, and that try's."""
    turn: int
    """Of the latest command that began, took up or aborted a move."""
    workers: list[str]
    """Those that kept the move from beginning."""


class Arrival(NamedTuple):
    layout: str
    move: str


@script("lifecycle.leave")
def _leave(
    stage: Literal["ask", "begin", "finish", "abort"],
    *,
    turn: int | None = None,
    token: str = "",
    any_key: bool = True,
    any_format: bool = True,
) -> Call[Departure]: ...


@script("lifecycle.arrive")
def _arrive(
    stage: Literal["ask", "begin", "take over", "finish"],
    *,
    move: str | None = None,
    turn: int | None = None,
    page: list[Write] | None = None,
    any_layout: bool = True,
    any_key: bool = True,
) -> Call[Arrival]: ...


@script("lifecycle.clear")
def _clear(*, any_layout: bool = True, any_key: bool = True) -> Call[None]: ...


async def move(source: Pipeline, target: Pipelines, progress: Progress) -> Moved:
    left, arrived, moved = await source.run(_leave("ask")), await target.first.run(_arrive("ask")), Moved(0, 0, 0)
    if left.state == "empty":
        raise NotFound("Nothing is stored in this namespace, so there is nothing to move. Check the URL and its name.")
    if left.state == "moved" and not _is_destination(left, arrived):
        raise Conflict(_ELSEWHERE + " Delete the copy here with `perdure move --abort`." * _is_from(left, arrived))
    if left.state != "moved" and arrived.layout and not _is_from(left, arrived):
        raise Conflict(
            "The cluster has this namespace already. Nothing was changed. Move to a cluster on which no worker or "
            "producer has used it, or merge the two with `perdure export` and `perdure import`."
        )
    _check_count(target, arrived)
    if left.state != "moved" and (left := await _begin(source)).state != "moved":
        moved = await _copy_in_turn(source, target, left, progress)
    if not _is_destination(left, await target.first.run(_arrive("finish", move=left.move, turn=left.turn))):
        raise Conflict(_ELSEWHERE)
    target.store.expect_layout(str(len(target)))
    await settings.spread(target)
    return moved


async def abort(source: Pipeline, target: Pipelines | None) -> Aborted:
    before, left = await source.run(_leave("ask")), await source.run(_leave("abort"))
    arrived = Arrival("", "") if target is None else await target.first.run(_arrive("ask"))
    has_copy = _is_from(left, arrived)
    if left.state == "moved" and (not has_copy or _is_destination(left, arrived)):
        raise Conflict("The move has gone too far to be aborted. Run it again if it was stopped, and use the cluster.")
    if target is not None and left.move:
        if has_copy:
            _check_count(target, arrived)
        # After a move elsewhere, this copy must never pass for that of the turn which finished.
        _take_turn(target, left._replace(turn=left.turn - (left.state == "moved")))
        await _clear_earlier_tries(target)
    return Aborted(before.state == "moving", has_copy)


def _is_from(left: Departure, arrived: Arrival) -> bool:
    """Whether the cluster has an unfinished copy of this server's namespace."""
    return "moving" in arrived.layout and _origin(arrived.move) == _origin(left.move)


def _is_destination(left: Departure, arrived: Arrival) -> bool:
    """Of a namespace that has left its server. An earlier turn of the same move may have gone to another cluster."""
    return arrived.move == left.move and arrived.layout.split()[1:3] in ([], ["moving", str(left.turn)])


def _origin(move: str) -> str:
    return move.partition("-")[0]


def _take_turn(target: Pipelines, left: Departure) -> None:
    """See lib/partitions/movers.lua."""
    target.store.expect_layout(f"{len(target)} moving {left.turn} {_origin(left.move)}")


def _check_count(target: Pipelines, arrived: Arrival) -> None:
    if arrived.layout and (count := int(arrived.layout.split()[0])) != len(target):
        raise InvalidInput(f"This move was begun with {count} partitions. Put partitions={count} in the cluster's URL.")


async def _clear_earlier_tries(target: Pipelines) -> None:
    await target.first.run(_arrive("take over"))
    await asyncio.gather(*(each.run(_clear()) for each in target if each is not target.first))
    await target.first.run(_clear())


async def _begin(source: Pipeline) -> Departure:
    if binding := (await snapshots.heads(source, ()))[0]:
        await snapshots.archive_of(source).check(binding)
    while (left := await source.run(_leave("begin", token=identifiers.new_token()))).state == "here":
        if left.workers:
            raise Conflict(
                f"These workers are running: {', '.join(sorted(set(left.workers)))}. Nothing was changed. "
                "Stop them, and run this again."
            )
        while await source.run(commands.maintenance.catch_up()):
            pass
    return left


async def _copy_in_turn(source: Pipeline, target: Pipelines, left: Departure, progress: Progress) -> Moved:
    _take_turn(target, left)
    connections = [each.connections for each in target]
    try:
        if (await target.first.run(_arrive("ask"))).move != left.move:
            await _clear_earlier_tries(target)
        moved = await _copy(source, target, left, progress)
        await target.run_everywhere(_arrive("ask"))  # only a call finds out that a connection has broken
    except PerdureError as error:
        if (await source.run(_leave("ask"))).turn == left.turn:
            if isinstance(error, Conflict):
                _check_unbroken(target, connections)
            raise
    else:
        _check_unbroken(target, connections)
        if (await source.run(_leave("finish", turn=left.turn))).turn == left.turn:
            return moved
    raise Conflict("A later `perdure move` has taken this move over, or aborted it. See how that one ended.")


def _check_unbroken(target: Pipelines, connections: list[int]) -> None:
    if connections != [each.connections for each in target]:
        raise StoreUnavailable(
            "A node of the cluster failed over or restarted, or a slot moved, so the copy may be incomplete. "
            "Run `perdure move` again, which adds what is missing."
        )


async def _copy(source: Pipeline, target: Pipelines, left: Departure, progress: Progress) -> Moved:
    await _copy_settings(source, target, move := left.move)
    sessions, moved, done = await run_queries.index(source, "sessions"), Moved(0, 0, 0), 0
    for group in snapshots.in_groups(sessions, _TREES_AT_ONCE):
        if (await source.run(_leave("ask"))).turn != left.turn:
            raise Conflict("The move has been aborted.")
        for tree in filter(None, await all_of(_copy_tree(source, target, move, each) for each in group)):
            runs = [run for snapshot in tree for run in snapshot.runs().values()]
            unfinished = sum("status" not in run for run in runs)
            moved = Moved(moved.sessions + 1, moved.runs + len(runs), moved.unfinished_runs + unfinished)
        progress(done := done + len(group), len(sessions))
    for names in snapshots.in_groups(await run_queries.index(source, "keys", of="effect")):
        loose = (await snapshots.read_keys(source, names)).hashes
        await asyncio.gather(*(_copy_loose_effect(target, name, fields) for name, fields in loose.items()))
    for names in snapshots.in_groups(await run_queries.index(source, "keys", of="starts")):
        await _write(target.first, (await snapshots.read_keys(source, names)).writes(journal=""))
    for unsettled in snapshots.in_groups(await run_queries.index(source, "moves")):
        await _copy_moves(target, unsettled)
    return replace(moved, schedules=await schedules.copy(source, target, move))


async def _copy_settings(source: Pipeline, target: Pipelines, move: str) -> None:
    hashes = (await snapshots.read_keys(source, ["meta", "retention", "routes", "subscriptions", "schedules"])).hashes
    if b"write_keys_before" not in (meta := hashes.pop("meta")):
        raise Conflict("The move has been aborted.")
    shared = {field: value for field, value in meta.items() if field in _IN_FIRST_PARTITION or b"ended:" in field}
    shared[b"write_keys"] = meta[b"write_keys_before"]
    page = list(Snapshot("", hashes={"meta": shared, "retention": hashes.pop("retention", {})}).writes(journal=""))
    if (await target.first.run(_arrive("begin", move=move, page=page))).move != move:
        raise Conflict("The cluster has been given this namespace meanwhile. Undo this with `perdure move --abort`.")
    await settings.spread(target)
    # Only the app knows a schedule's session, and so its partition.
    own = Snapshot("", hashes=hashes | {"meta": {field: meta[field] for field in _IN_EVERY_PARTITION if field in meta}})
    await asyncio.gather(*(_write(pipeline, own.writes(journal="")) for pipeline in target))
    await _copy_actions(source, target.first)


async def _copy_actions(source: Pipeline, target: Pipeline) -> None:
    before = None
    while members := await source.run(action_queries.stored(count=200, before=before)):
        await _write(target, ((b"ZADD", b"actions", action_queries.serial_of(m).encode(), m) for m in members))
        bulks = [head["bulk"] for head in map(action_queries.head_of, members) if "bulk" in head]
        for bulk, serial, _, _ in await source.run(action_queries.shares(bulks, count=1)):
            await _write(target, [(b"ZADD", b"action_lists", b"%d" % serial, bulk.encode())])
            name, after = f"action_runs:{bulk}".encode(), None
            while runs := (await source.run(action_queries.shares([bulk], count=1000, after=after)))[0].runs:
                await _write(target, ((b"ZADD", name, b"0", run.encode()) for run in runs))
                after = runs[-1]
        before = action_queries.serial_of(members[-1])


async def _copy_tree(source: Pipeline, target: Pipelines, move: str, session: str) -> list[Snapshot] | None:
    tree = await snapshots.read_steady_tree(source, session)
    if not tree[0].exists or tree[0].is_part:
        return None
    home = target.home_of(session)
    for snapshot in map(_portable, tree):
        user = Located(home, snapshot.session)
        async with seeds.holding(user, seeds.named_by(snapshot), partial(_read_seed, source, target)):
            if (verdict := await importing.check(home, move, snapshot)) == "ok":
                await importing.stage(home, move, snapshot)
                verdict = await importing.place(home, move, move, snapshot)
        if verdict not in ("ok", "imported"):
            raise Conflict(f"The session {snapshot.session} cannot be moved ({verdict}). Run `perdure doctor`.")
    for snapshot in tree:
        for id, run in snapshot.runs().items():
            if run and "status" not in run:
                await home.run(importing.start(id, move))
    for snapshot in tree:
        if version := snapshot.own("about").get(b"stored"):
            # Its rows stay as they are, and it leaves Redis again unless it has been appended to.
            await _copy_moves(target, [f"{snapshot.session} {int(version)} {int(version)}"], home)
            if snapshot.head.encode() == snapshot.own("about")[b"archived"]:
                await archiver.take_out(home, snapshot, int(version), 0)
    return tree


async def _read_seed(source: Pipeline, target: Pipelines, ref: SeedRef) -> object:
    """One that was archived comes back to Redis, and its rows go."""
    _, (head,) = await snapshots.heads(source, [ref.id])
    if head.version:
        await _copy_moves(target, [f"{ref.id} {head.version} {head.version}"], target.home_of(ref.id))
    return await seeds.read(source.all, ref)


def _portable(snapshot: Snapshot) -> Snapshot:
    """As an import would store it, but with its payloads as they are."""
    own = {name: fields for name, fields in snapshot.hashes.items() if export_lines.is_own(snapshot, name, fields)}
    hashes = {name: export_lines.portable(name, fields) for name, fields in own.items()}
    if version := snapshot.own("about").get(b"stored"):
        hashes[f"about:{snapshot.session}"][b"moving"] = version
    for run, step, deadline in _deadlines(snapshot):
        steps = hashes[f"steps:{run}"]
        steps[step] = json.dumps(record(steps[step]) | {"deadline": deadline}).encode()
    lists = {name: items for name, items in snapshot.lists.items() if kind_of(name) != "deadline"}
    return replace(snapshot, hashes=hashes, lists=lists)


def _deadlines(snapshot: Snapshot) -> Iterator[tuple[str, bytes, int]]:
    for name, items in snapshot.lists.items():
        if kind_of(name) == "deadline":
            _, run, step = name.split(":", 2)
            yield run, step.encode(), int(float(items[0]))


async def _copy_loose_effect(target: Pipelines, name: str, fields: dict[bytes, bytes]) -> None:
    """One that was erased or interrupted belongs to no session."""
    if not fields.keys() & {b"owner", b"session"}:
        await _write(target.home_of(name.partition(":")[2]), Snapshot("", hashes={name: fields}).writes(journal=""))


async def _copy_moves(target: Pipelines, moves: Iterable[str], home: Pipeline | None = None) -> None:
    """Workers delete the rows of these versions, but for the one that a session needs."""
    for each in moves:
        session = each.split()[0]
        pipeline = home or await _partition_with(target, session)
        await _write(pipeline, [(b"ZADD", b"moves", b"0", each.encode())])


async def _partition_with(target: Pipelines, session: str) -> Pipeline:
    found = await asyncio.gather(*(snapshots.heads(pipeline, [session]) for pipeline in target))
    return next((each for each, (_, (head,)) in zip(target, found, strict=True) if head.entry), target.home_of(session))


async def _write(pipeline: Pipeline, changes: Iterable[Write]) -> None:
    for page in writes.pages(changes):
        await pipeline.run(writes.write(page.writes))
