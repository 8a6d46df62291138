"""Where in a graph the running code is, and which stored step each of its calls is.

A graph is entered from its top, and its finished nodes are skipped, so nothing can be known by its order in the run.
A node is known by its place in its graph. A call is known by its node and its arguments. That is its *label*.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from perdure.consumers.harnesses.base import BaseHarness
from perdure.consumers.harnesses.langgraph.saver import Saver
from perdure.consumers.harnesses.langgraph.values import Lists
from perdure.consumers.harnesses.operations import HarnessOperations
from perdure.state.common import codec
from perdure.state.common.redaction import error_text
from perdure.state.model import step_ids
from perdure.state.queries import memos

T = TypeVar("T")

current: ContextVar["Frame | None"] = ContextVar("perdure_frame", default=None)

_HALF = 16
"""A label is a hash of its group, which is one kind of call in one frame, and then a hash of the call."""


class Stopped(BaseException):
    """The harness has suspended or ended. No handler of errors and no retry policy catches this."""


def label_of(*parts: Any) -> str:
    return codec.fingerprint(list(parts))[:_HALF]


class Entry:
    """One entry into one run."""

    def __init__(self, harness: BaseHarness, operations: HarnessOperations, require_finish_reason: bool) -> None:
        self.harness, self.operations, self.require_finish_reason = harness, operations, require_finish_reason
        self.loop, self.lists = asyncio.get_running_loop(), Lists()
        self.saver: Saver
        self.steps = defaultdict[str, dict[str, str]](dict)
        """By group, and then by label."""
        self.finished: set[str] = set()
        """Labels, as are the keys of `answers`."""
        self.answers = defaultdict[str, list[tuple[Any, Any]]](list)
        """Each after its question."""
        self.offered: dict[tuple[str, str], dict[tuple[int, int], tuple[str, bool]]] = defaultdict(dict)
        """By the id and the name of a model's call: its places, each with its arguments and whether it was cut.

        A place is a response's number and the call's. Both are 0 outside the conversation.
        """
        self.requests, self.superstep = 0, -1
        self.running: set[Frame] = set()
        self._under_way: dict[str, asyncio.Task[Any]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_closed = False
        operations.around = lambda: (current.get() or Frame(self, "")).waiting()
        operations.branches.is_busy = lambda: any(not frame.waits for frame in self.running)

    async def load(self) -> None:
        operations = self.operations
        if operations.lease.granted.memos:
            async for memo in memos.read(operations.runtime.pipeline, operations.lease):
                if len(memo.digest) == 2 * _HALF:
                    self.assign(memo.operation, memo.digest)
                    self.finished.update([memo.digest] if memo.at and not self._is_approval(memo) else [])

    def step_of(self, label: str) -> str | None:
        return self.steps[label[:_HALF]].get(label)

    def assign(self, step: str, label: str) -> str:
        self.operations.labels[step], self.steps[label[:_HALF]][label] = label, step
        self.requests = max(self.requests, place.turn if (place := step_ids.place_of(step)) else 0)
        return step

    async def record(self, label: str, name: str, value: Any) -> Any:
        """Gives what is stored under the label."""
        step, encoded = self.assign(self.operations.step_named(label), label), self.lists.encode(value)
        stored = await self.once(label, lambda: self.operations.record(step, name, encoded))
        self.finished.add(label)
        return value if stored == encoded else self.lists.decode(stored)

    async def once(self, label: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """A node may start over while one of its calls is under way, and then waits for that same call."""
        if (task := self._under_way.get(label)) is None or task.done():
            task = self._under_way[label] = asyncio.create_task(self.owning(work()))
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
        with (current.get() or Frame(self, "")).waiting():
            await asyncio.wait([task])
            if task.cancelled() and not self._is_closed:
                # The harness suspends. The library would turn this into an error for the node, so it cancels first.
                await self.owning(self.loop.create_future())
        result: T = task.result()
        return result

    async def owning(self, work: Awaitable[T]) -> T:
        """The calling task ends with this entry."""
        self._tasks.add(task := cast(asyncio.Task[Any], asyncio.current_task()))
        try:
            return await work
        finally:
            self._tasks.discard(task)

    def close(self) -> None:
        self._is_closed = True
        for task in self._tasks:
            task.cancel()

    def _is_approval(self, memo: memos.KnownMemo) -> bool:
        place = step_ids.place_of(memo.operation)
        return place.approval if place else memo.operation != self.operations.step_named(memo.digest)


@dataclass(eq=False)
class Frame:
    """One pass through a node or a tool. The next pass has the same label."""

    entry: Entry
    label: str
    parent: "Frame | None" = None
    is_step: bool = False
    """It runs inside a step, so no wait can free its worker."""
    is_in_tool: bool = False
    is_retry: bool = False
    """An earlier pass raised, so the requests that failed in it are made again."""
    waits: int = 0
    graphs: dict[int, tuple[str, int, object]] = field(default_factory=dict)
    """The label, the first superstep and the channels of each graph that it runs, by the identity of those."""
    failures: dict[object, tuple[str, str, str]] = field(default_factory=dict)
    """The label, the name and the error of each of their nodes that has raised."""
    questions: list[Any] = field(default_factory=list)
    notes: list[Any] = field(default_factory=list)
    """What must be done for it when it is skipped, besides giving its result. They go into its record."""
    failed_calls: list[Exception] = field(default_factory=list)
    """What its own calls have raised."""
    has_returned: bool = False
    has_company: bool = False
    """Another branch has run during this pass. It is known only for a harness that writes documents."""
    _uses: list[None] = field(default_factory=list)
    _claimed: set[str] = field(default_factory=set)
    _seen: Counter[str] = field(default_factory=Counter)

    @property
    def is_over(self) -> bool:
        """Its own code has ended, in whatever way."""
        return not self._uses

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._uses.append(None)  # atomic, as a count would not be
        try:
            yield
        finally:
            self._uses.pop()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self.waits += 1
        try:
            yield
        finally:
            self.waits -= 1

    async def calling(self, work: Callable[..., Awaitable[T]], *args: Any) -> T:
        try:
            return await work(*args)
        except Exception as error:
            self.failed_calls.append(error)
            raise

    def doubt(self, error: Exception) -> None:
        """That a call inside a `never` step has failed does not say that the step itself has done nothing."""
        if error in self.failed_calls:
            raise RuntimeError(f"a call inside it failed: {error_text(error)}") from error

    async def claim(
        self, kind: str, content: Any, *, patience: float = 0, is_rival: Callable[[str], bool] = bool
    ) -> tuple[str, str | None]:
        """The label of a call, and that of a stored call of its kind which this pass seems to have lost.

        Calls made in parallel come in any order, so a stored one is given time to come.
        """
        group, content = label_of(self.label, kind), label_of(content)
        self._seen[group + content] += 1
        self._claimed.add(label := group + label_of(content, self._seen[group + content]))
        stored, deadline = self.entry.steps[group], time.monotonic() + patience
        while patience and label not in stored:
            if (lost := next(filter(is_rival, sorted(self.unclaimed(label))), None)) is None:
                break
            if time.monotonic() > deadline:
                self._claimed.add(lost)
                return label, lost
            await asyncio.sleep(0.01)
        return label, None

    def unclaimed(self, label: str) -> set[str]:
        """The stored calls of the same kind as this one, which this pass has not made."""
        return self.entry.steps[label[:_HALF]].keys() - self._claimed - {label}

    def note(self, *note: Any) -> None:
        """Do it now, and again whenever this frame is skipped."""
        match note:
            case ("call", id, name, turn, number, arguments, is_cut):
                self.entry.offered[id, name][turn, number] = arguments, is_cut
            case ("saver", "put" | "put_writes" as method, *arguments):
                getattr(Saver, method)(self.entry.saver, *arguments)
        self.notes.append(note)

    async def run(self, body: Callable[[], Awaitable[T]]) -> T:
        """The harness does not suspend while a frame runs code of its own."""
        if self.entry.operations.branches.closed:
            raise asyncio.CancelledError
        for other in self.beside() if self.entry.harness.docs else ():
            self.has_company = other.has_company = True
        token = current.set(self)
        self.entry.running.add(self)
        try:
            with self.in_use():
                result = await body()
            self.has_returned = True
            return result
        finally:
            self.entry.running.discard(self)
            current.reset(token)

    def beside(self) -> set["Frame"]:
        """The running frames that are not around it."""
        return (self.parent.beside() if self.parent else self.entry.running) - {self}

    def roll_back(self) -> None:
        """A subgraph with a memory of its own must start the next pass as it did this one."""
        puts = [(note[2]["configurable"], note[3]) for note in self.notes if note[:2] == ("saver", "put")]
        if puts:
            self.entry.saver.forget([(at["thread_id"], at["checkpoint_ns"], saved["id"]) for at, saved in puts])
