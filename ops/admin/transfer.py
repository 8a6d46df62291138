"""Export and import."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import IO, Any

from perdure.state.common import identifiers
from perdure.state.common.errors import Conflict, StoreError
from perdure.state.common.json_lines import BadLine
from perdure.state.common.waiting import all_of
from perdure.state.lifecycle import export_lines, import_lines, importing, schedules
from perdure.state.lifecycle.archiver import Progress
from perdure.state.lifecycle.import_lines import Parsed
from perdure.state.lifecycle.import_seeds import ImportedSeeds
from perdure.state.lifecycle.schedules import Holder, Portable
from perdure.state.model.snapshot import Snapshot
from perdure.state.partitions import seeds
from perdure.state.queries import snapshots
from perdure.state.queries.snapshots import Located
from perdure.state.redis import keys
from perdure.state.redis.pipeline import Pipeline, Pipelines

_TREES_AT_ONCE = 20
_PASSES = 3


@dataclass
class Transferred:
    """`sessions` leaves out those of child runs and notices. `skipped` came from this export before."""

    sessions: int = 0
    runs: int = 0
    unfinished_runs: int = 0
    skipped: int = 0
    schedules: int = 0

    def add(self, tree: Sequence[Snapshot]) -> None:
        runs = [run for snapshot in tree for run in snapshot.runs().values()]
        self.sessions += 1
        self.runs += len(runs)
        self.unfinished_runs += sum("status" not in run for run in runs)


async def export(
    pipelines: Pipelines,
    sessions: Sequence[Located],
    holders: Sequence[Holder] | None,
    file: IO[bytes],
    progress: Progress,
) -> Transferred:
    """Those of the sessions that belong to another are left to it. With no `holders`, it has all schedules."""

    def write(lines: Any) -> None:
        file.writelines(map(export_lines.dump, lines))

    header = {"type": "perdure-export", "format": keys.FORMAT, "id": identifiers.new_token()}
    write([header | {"namespace": pipelines.store.keys.namespace, "time": datetime.now(UTC).isoformat()}])
    outcome, written, done, digests = Transferred(), 0, 0, set[str]()
    for group in snapshots.in_groups(sessions, _TREES_AT_ONCE):
        for tree in await asyncio.gather(*(snapshots.read_steady_tree(*each) for each in group)):
            if tree[0].exists and not tree[0].is_part:
                for ref in filter(None, map(seeds.named_by, tree)):
                    if ref.digest not in digests:
                        files = await seeds.read(pipelines, ref)
                        await asyncio.to_thread(write, [{"type": "seed", "digest": ref.digest, "files": files}])
                        digests.add(ref.digest)
                await asyncio.to_thread(write, export_lines.of_tree(tree))
                outcome.add(tree)
                written += len(tree)
        progress(done := done + len(group), len(sessions))
    # They are read last, so that no tick whose run is in the export is still due in it.
    async for page in schedules.read(pipelines, holders):
        await asyncio.to_thread(write, map(Portable.line, page))
        outcome.schedules += len(page)
    write([{"type": "end", "sessions": written} | ({"schedules": outcome.schedules} if outcome.schedules else {})])
    return outcome


class Import:
    """It reads the file three times: to check it, to stage it where nothing sees it, and to put it in place."""

    def __init__(self, pipelines: Pipelines, file: IO[bytes], progress: Progress) -> None:
        self._pipelines, self._file, self._progress = pipelines, file, progress
        self._start, self._token = file.tell(), identifiers.new_token()
        self._size = file.seek(0, 2) - self._start
        self._outcome, self._skipped = Transferred(), set[str]()
        self._seen: dict[str, int] = {}
        self._schedules: dict[str, tuple[str, int, Portable]] = {}

    async def run(self) -> Transferred:
        with closing(ImportedSeeds()) as self._seeds:
            return await self._run()

    async def _run(self) -> Transferred:
        async for export, trees in self._read(0):
            await all_of([self._check(export, tree) for tree in trees])
        await self._each_schedule(schedules.check, "Nothing was stored. Remove it, or import into another namespace.")
        try:
            async for _, trees in self._read(1):
                await all_of([importing.stage(pipeline, self._token, each) for pipeline, each in self._new(trees)])
            async for export, trees in self._read(2):
                await all_of([self._place(export, tree) for tree in trees])
        except BaseException:
            with suppress(StoreError):  # what is staged also expires
                await self._pipelines.run_everywhere(importing.unstage(self._token))
            raise
        advice = "It came during the import. Remove it, and import again for the rest."
        self._outcome.schedules = await self._each_schedule(schedules.place, advice)
        return self._outcome

    def _note_schedule(self, export: str, number: int, schedule: Portable) -> None:
        if (first := self._schedules.setdefault(schedule.definition.id, (export, number, schedule))[1]) != number:
            raise BadLine(number, f"this schedule is on line {first} too")

    async def _each_schedule(self, act: Callable[[Pipelines, str, Portable], Awaitable[str]], advice: str) -> int:
        """Returns how many were not here before."""
        new = 0
        for group in snapshots.in_groups(list(self._schedules.values())):
            verdicts = await all_of(act(self._pipelines, export, schedule) for export, _, schedule in group)
            if "taken" in verdicts:
                raise Conflict(f"Line {group[verdicts.index('taken')][1]}: this schedule exists here. {advice}")
            new += verdicts.count("ok")
        return new

    async def _read(self, passes_done: int) -> AsyncIterator[tuple[str, list[list[Parsed]]]]:
        self._file.seek(self._start)
        trees = import_lines.trees(self._file, self._seeds, None if passes_done else self._note_schedule)
        while found := await asyncio.to_thread(
            lambda: [each for _, each in zip(range(_TREES_AT_ONCE), trees, strict=False)]
        ):
            yield found[0][0], [tree for _, tree in found]
            self._progress(passes_done * self._size + self._file.tell() - self._start, _PASSES * self._size)

    async def _check(self, export: str, tree: list[Parsed]) -> None:
        for each in tree:
            own_keys = [f"key:{run['key']}" for run in each.snapshot.runs().values() if run.get("key")]
            for name in (each.snapshot.session, *each.lines_of_runs, *own_keys):
                if self._seen.setdefault(name, each.number) != each.number:
                    raise BadLine(
                        each.number, f"this session, or a run or key of it, is on line {self._seen[name]} too"
                    )
        for each in tree:
            verdict = await importing.check(self._home(tree), export, each.snapshot)
            if verdict == "imported":
                self._skipped.add(each.snapshot.session)
            elif verdict != "ok":
                raise Conflict(
                    f"{_obstacle(each, verdict)} Nothing was stored. Erase it first, or import into another namespace."
                )

    def _home(self, tree: list[Parsed]) -> Pipeline:
        return self._pipelines.home_of(tree[0].snapshot.session)

    def _new(self, trees: list[list[Parsed]]) -> list[tuple[Pipeline, Snapshot]]:
        parts = ((self._home(tree), each.snapshot) for tree in trees for each in tree)
        return [(pipeline, snapshot) for pipeline, snapshot in parts if snapshot.session not in self._skipped]

    async def _place(self, export: str, tree: list[Parsed]) -> None:
        for each in tree:
            user = Located(self._home(tree), each.snapshot.session)
            async with seeds.holding(user, seeds.named_by(each.snapshot), self._seeds.change_of):
                verdict = await importing.place(user.pipeline, self._token, export, each.snapshot)
            if verdict not in ("ok", "imported"):
                raise Conflict(
                    f"{_obstacle(each, verdict)} It came during the import. Remove it, and import again for the rest."
                )
        # Parents first, so that each is there to hear of its children's ends.
        for id, record in (pair for each in tree for pair in each.snapshot.runs().items()):
            if "status" not in record:
                await self._home(tree).run(importing.start(id, export))
        if tree[0].snapshot.session in self._skipped:
            self._outcome.skipped += 1
        else:
            self._outcome.add([each.snapshot for each in tree])


def _obstacle(parsed: Parsed, verdict: str) -> str:
    if verdict in parsed.lines_of_runs:
        return f"Line {parsed.lines_of_runs[verdict]}: the run {verdict}, or another with its key, exists here."
    what = {"session": "this session exists here", "effect": "a business key of this session is in use here"}
    return f"Line {parsed.number}: {what.get(verdict, 'what was staged of this session has expired')}."
