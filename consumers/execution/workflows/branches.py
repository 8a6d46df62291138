"""Run a workflow until it ends, or until every branch of it waits for something durable.

A waiting call never raises: it blocks. So its siblings go on, and the workflow is suspended only when none can.

An operation that overlaps no other is answered at once. The others are answered a group at a time. Each group is stored
before the workflow sees it, and later entries are given the same groups in the same order, so a race keeps its winner.
A timeout of asyncio's takes part like a sleep.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Any, NoReturn, TypeVar, cast

from perdure.consumers.execution.workflows import tasks
from perdure.consumers.execution.workflows.pending import Journal, MustWait, NotYet, Pending, Restart, Suspended
from perdure.state.common import identifiers
from perdure.state.common.waiting import pause
from perdure.state.model.observations import ABANDONED, BEATEN, Observations
from perdure.state.model.outcomes import Outcome, Suspend

T = TypeVar("T")

_POLL_SECONDS = 0.02
# A library may keep a task of its own alive for ever, so other tasks are not waited for without limit.
_PATIENCE_SECONDS = 10.0
# A task's end reaches the task that awaits it through a callback for each gather or group in between.
_SETTLING_TURNS = 12
_WAITS_SHOWN = 3
# Each group is a write, so more outcomes than a race would have are given together.
_LARGEST_RACE, _LARGEST_GROUP, _ABANDONED_AT_ONCE = 8, 500, 20


class Branches:
    def __init__(self, step: str, journal: Journal, patience: float | None = None) -> None:
        """With `patience`, a workflow suspends that long after its last operation, whatever else its tasks await."""
        self._step, self._journal, self._patience = step, journal, patience
        self.driving = self.closed = False
        self.timed_out = False
        """The latest timeout to fire was stored, so it would fire at every later entry too."""
        self.is_busy: Callable[[], bool] = bool
        """With `patience`: whether a branch runs code that must not be cut because another branch waits."""
        self.seen = Observations()
        self.reached: dict[str, Pending] = {}
        self.unsettled: set[str] = set()
        """The operations that may have had an effect. The workflow cannot end before they are settled."""
        self.asking: set[str] = set()
        """Those that may turn out to have finished before this entry."""
        self._pending: dict[asyncio.Future[Any], Pending] = {}
        self._ordered = 0
        self._alone: list[Pending] = []
        self._ready: dict[str, Pending] = {}
        self._replayed: dict[str, Pending] = {}
        self._blocked: dict[str, Pending] = {}
        self._dormant: dict[str, Callable[[], object]] = {}
        self._timeouts: dict[str, Pending] = {}
        self._armed: set[str] = set()
        self._abandoned: list[Pending] = []
        self._withdrawing: asyncio.Task[Any] | None = None
        self._tasks: dict[asyncio.Task[Any], asyncio.Task[Any] | None] = {}
        """The workflow's own, each with the task that started it."""
        self._operations: set[asyncio.Task[Any]] = set()
        self._latest, self._is_settled = "", True
        self._is_held_up = False
        """An outcome of an earlier entry could not be given again, so what followed it is not reached."""
        self._ending: Outcome | None = None
        self._failure: BaseException | None = None
        self._changed = asyncio.Event()
        self._last_change = time.monotonic()

    async def drive(self, started: Awaitable[T]) -> T:
        """The workflow's result. Raises its exception, or `Suspended`."""
        loop = asyncio.get_running_loop()
        tasks.watch(loop)
        self.driving = True
        root = self._root = asyncio.Task(self._run_root(started), loop=loop)
        root.add_done_callback(lambda _: self._changed.set())
        try:
            while not (root.done() or self.closed):
                if (self._ready or self._replayed) and await self._answer_next():
                    continue
                if not await self._all_wait():
                    await pause(self._changed, _POLL_SECONDS if self._has_stalled() else 3600)
                elif self._ready or self._replayed:
                    continue
                elif self._stops_for(self.seen.groups) or not (self._wake_dormant() or self._arm_timeouts()):
                    break
            await self._close()
        finally:
            self.closed = True
            # All at once, or a task that races two others would take the end of one for its win.
            for pending in (root, *self._waiting_tasks(), *self._operations, *self._pending):
                pending.cancel()
            self._tasks.clear()
        value, error = root.result()
        if error is not None:
            raise error
        return cast(T, value)

    async def operate(self, pending: Pending) -> Any:
        """Run an operation to its end, even if the branch that asked for it is cancelled."""
        answer = pending.answer = asyncio.get_running_loop().create_future()
        pending.task = asyncio.current_task()
        pending.is_ordered &= not pending.is_inner
        self._note_overlap(pending)
        self._pending[answer] = self.reached[pending.id] = pending
        self._ordered += pending.is_ordered
        self._latest, self._is_settled = pending.id, False
        if pending.id in self.seen.abandoned and not pending.is_step:
            self._dormant[pending.id] = partial(self._start, pending)
            self._changed.set()
        else:
            self._start(pending)
        try:
            return await answer
        except asyncio.CancelledError:
            self._abandon(pending)
            raise
        finally:
            del self._pending[answer]
            self._ordered -= pending.is_ordered
            pending.result = pending.error = pending.task = None
            if pending.is_answered:  # or every step's arguments and result would stay until the collector comes
                pending.answer = None
                del pending.work

    async def look_up(self, work: Callable[[], Awaitable[T]]) -> T:
        """For a question that takes no part in the order. No new outcome is given before its answer."""

        async def apart() -> T:
            tasks.owner.set(None)
            try:
                return await work()
            except MustWait:
                self._lose()
            except Exception as error:
                self._fail(error)
            finally:
                self.asking.discard(name)
            raise asyncio.CancelledError

        if self.closed:
            raise asyncio.CancelledError
        self.asking.add(name := identifiers.new_token())
        answer: T = await asyncio.shield(self._spawn(apart()))
        return answer

    def stop_asking(self, operation: str) -> None:
        """The operation has not finished before, and may take long."""
        self.asking.discard(operation)
        if self._ready:
            self._changed.set()

    def is_alone(self, operation: str) -> bool:
        """Whether the workflow waits for this and does nothing else, so that it would be answered at once."""
        pending = self.reached[operation]
        if pending.overlaps or not pending.is_ordered or self.closed or not pending.is_wanted():
            return False
        return not (operation in self.seen.expected or operation in self.seen.abandoned)

    def answer_early(self, operation: str, result: Any) -> None:
        (pending := self.reached[operation]).result = result
        self._answer(pending)

    def end(self, outcome: Outcome) -> NoReturn:
        """From an operation: end the attempt once the running steps have, with nothing raised in the workflow."""
        self._ending, self.closed = self._ending or outcome, True
        self._changed.set()
        raise MustWait

    def adopt_task(self, task: asyncio.Task[Any]) -> None:
        if not self.closed:
            self._tasks[task] = asyncio.current_task()
            task.add_done_callback(lambda _: self._tasks.pop(task, None))

    def adopt_timeout(self, fire: Callable[[], object], set_timer: tasks.SetTimer) -> asyncio.TimerHandle:
        """A timeout has no name, so it is known by the operation before it."""
        number = 0
        while True:
            id = f"{self._step}.{identifiers.opaque(f'{self._latest} timeout {number}')[:16]}"
            if id not in self._timeouts or not self._timeouts[id].is_wanted():
                break
            number += 1
        loop = asyncio.get_running_loop()
        pending = Pending(id, "a timeout", lambda: self._journal.time_out(id, timer.when() - loop.time()), fire=fire)
        pending.task = asyncio.current_task()
        timer = pending.timer = set_timer(partial(self._expired, pending))
        self._timeouts[id] = self.reached[id] = pending
        self._armed.discard(id)
        self._note_overlap(pending)
        if id in self.seen.expected:
            self._offer(pending)
        return timer

    async def _run_root(self, started: Awaitable[T]) -> tuple[Any, BaseException | None]:
        tasks.owner.set(self)
        try:
            return await started, None
        except BaseExceptionGroup as group:
            return None, Restart.out_of(group)
        except BaseException as error:  # a task would let SystemExit end the whole event loop
            return None, error

    def _note_overlap(self, pending: Pending) -> None:
        if pending.is_ordered:
            # A wait beside a task may be racing something that is not durable.
            company = self._pending or self._has_timeouts() or (self._tasks and not pending.is_step)
            pending.overlaps = bool(company or pending.timer or pending.id in self.seen.abandoned)
        else:
            pending.overlaps = self._ordered > 0 and not pending.is_inner
        if pending.is_ordered and (self._ordered or not pending.timer):
            while self._alone:
                self._alone.pop().overlaps = True
        if not (pending.overlaps or pending.is_inner):
            if not self._pending:
                self._alone.clear()
            self._alone.append(pending)

    def _has_timeouts(self) -> bool:
        while self._timeouts and not (first := next(iter(self._timeouts.values()))).is_wanted():
            del self._timeouts[first.id]
        return bool(self._timeouts)

    def _spawn(self, work: Any) -> asyncio.Task[Any]:
        task = asyncio.Task(work)
        self._operations.add(task)
        task.add_done_callback(self._note_change)
        return task

    def _start(self, pending: Pending) -> None:
        self.asking.add(pending.id)
        self._spawn(self._work(pending))

    async def _work(self, pending: Pending) -> None:
        tasks.owner.set(None)
        try:
            while self._withdrawing is not None:  # what was abandoned before it must be stored first
                await asyncio.wait([self._withdrawing])
            if pending.signal is not None:
                if not pending.is_wanted():
                    return
                pending.asked_by = asyncio.current_task()
            pending.result = await pending.work()
        except NotYet:
            self._dormant[pending.id] = partial(self._start, pending)
            return
        except MustWait:
            if pending.is_wanted():
                self._blocked[pending.id] = pending
            return
        except BaseException as error:
            pending.error = error
        finally:
            self.asking.discard(pending.id)
        if pending.timer and pending.error is None:
            pending.at = pending.result
        elif pending.timer:
            self._fail(pending.error)
        if pending.id in self.seen.abandoned and pending.is_step and pending.is_wanted():
            self._dormant[pending.id] = partial(self._offer, pending)
        elif pending.overlaps or pending.id in self.seen.expected:
            self._offer(pending)
        else:
            self._answer(pending)

    def _note_change(self, task: asyncio.Task[Any]) -> None:
        self._operations.discard(task)
        self._last_change = time.monotonic()
        if self._has_stalled():  # or `drive` would wake for nothing after every step
            self._changed.set()

    def _offer(self, pending: Pending) -> None:
        if pending.is_wanted() or pending.id in self.seen.expected:
            (self._replayed if pending.id in self.seen.expected else self._ready)[pending.id] = pending
            self._changed.set()

    def _answer(self, pending: Pending) -> None:
        if not pending.is_wanted():
            return
        pending.is_answered = True
        if pending.timer and pending.fire:
            self._latest, self.timed_out = pending.id, True
            pending.timer.cancel()
            pending.fire()
        elif pending.answer is not None and pending.error is not None:
            pending.answer.set_exception(pending.error)
        elif pending.answer is not None:
            pending.answer.set_result(pending.result)

    async def _answer_next(self) -> bool:
        """Returns whether anything changed."""
        if self.seen.groups:
            group = await self._next_replayed()
        else:
            group = await self._next_new()
            if group and not await self._record(" ".join([*(each.id for each in group), *self._beaten(group)]), {}):
                return True
        if group is None or self.closed:
            return False
        for pending in group:
            self._answer(pending)
        await self._settle()
        return True

    async def _next_replayed(self) -> list[Pending] | None:
        if not self._is_settled:
            await self._settle()
        # An earlier timeout, around other work, may have the id of the one that fired.
        if not all(id in self._replayed and not self._replayed[id].timer for id in self.seen.groups[0]):
            if not await self._all_wait():
                return None
            # If the code has changed, it comes to the next group only once it has its new steps' results, or never.
            added = [id for id, pending in self._ready.items() if pending.is_step]
            if added and not all(map(self._replayed.__contains__, self.seen.groups[0])):
                return list(map(self._ready.pop, added))
            if self._stops_for([self.seen.groups[0]]):
                return []
        return [self._replayed.pop(id) for id in self.seen.take_group() if id in self._replayed]

    def _beaten(self, group: list[Pending]) -> list[str]:
        """The rivals in an `asyncio.wait`. It does not cancel them, so nothing else would show that they lost."""
        rivals = set[asyncio.Future[Any]]()
        for winner in group:
            lineage = self._lineage(winner.task)
            for racers in map(tasks.racers, lineage):
                if len(racers) <= _LARGEST_RACE and (winner.timer or any(task in racers for task in lineage)):
                    rivals.update(task for task in racers if task not in lineage)
        if not rivals:
            return []
        waiting = (each for each in self._pending.values() if each.is_ordered and each not in group)
        return [BEATEN + each.id for each in waiting if not rivals.isdisjoint(self._lineage(each.task))]

    def _lineage(self, task: asyncio.Task[Any] | None) -> list[asyncio.Task[Any]]:
        found = []
        while task is not None:
            found.append(task)
            task = self._tasks.get(task)
        return found

    def _stops_for(self, groups: Iterable[list[str]]) -> bool:
        """Every branch waits. If the code has lost a race's winner and waits for a loser, that one would win now."""
        for winner in (id for group in groups for id in group if id not in self._replayed):
            self._is_held_up |= winner in self.reached
            if self._is_held_up:
                break
            for loser in filter(None, map(self.reached.get, self.seen.losers_to(winner))):
                if loser.is_wanted():
                    # The winner may come after a new step that has yet to succeed.
                    steps = {id for id, pending in self._blocked.items() if pending.is_step}
                    ending = self._suspension(steps) if steps else self._journal.lost_winner(loser)
                    self._ending, self.closed = self._ending or ending, True
                    return True
        return False

    async def _next_new(self) -> list[Pending] | None:
        """Those that finished before this entry come first, in the order in which they did."""
        if any(pending.at < math.inf for pending in self._ready.values()):
            if not self._is_settled:
                await self._settle()
            if (self._timeouts and self._all_idle() and self._arm_timeouts()) or self.asking:
                return None
        ready = sorted(self._ready.values(), key=lambda pending: pending.at)
        is_race = len(ready) <= _LARGEST_RACE and any(each.at < math.inf or each.timer for each in ready)
        group = ready[: 1 if is_race else _LARGEST_GROUP]
        for pending in group:
            del self._ready[pending.id]
        return [pending for pending in group if pending.is_wanted()]

    async def _record(self, record: str, signals: Mapping[str, str]) -> bool:
        try:
            await self._journal.observe(record, signals)
        except MustWait:
            self._lose()
        except Exception as error:
            self._fail(error)
        self._changed.set()
        return not self.closed

    def _lose(self) -> None:
        """The step was taken from this attempt, so its outcome will not count."""
        self._ending, self.closed = self._ending or Suspend((), ""), True
        self._changed.set()

    def _fail(self, error: BaseException | None) -> None:
        self._failure, self.closed = self._failure or error, True
        self._changed.set()

    def _expired(self, pending: Pending) -> None:
        # During a replay, a timeout around other work must not wait for a history that waits for that work.
        if self.closed or pending.task not in self._waiting_tasks() or (self.seen.groups and not self._all_idle()):
            self._answer(pending)
            self.timed_out = False
        elif pending.id not in self._ready:
            self._offer(pending)

    def _arm_timeouts(self) -> bool:
        """Make those durable that are around an operation. Returns whether any was new."""
        self._timeouts = {id: pending for id, pending in self._timeouts.items() if pending.is_wanted()}
        new = [id for id in self._timeouts if id not in self._armed and id not in self._ready]
        waiting = self._waiting_tasks() if new else ()
        new = [id for id in new if self._timeouts[id].task in waiting]
        for id in new:
            self._armed.add(id)
            self._start(self._timeouts[id])
        return bool(new)

    def _waiting_tasks(self) -> set[asyncio.Task[Any]]:
        """Those that wait for an operation, or have started a task that does."""
        found = set[asyncio.Task[Any]]()
        for task in (pending.task for pending in self._pending.values() if pending.is_ordered):
            while task is not None and task not in found:
                found.add(task)
                task = self._tasks.get(task)
        return found

    def _wake_dormant(self) -> bool:
        """These were abandoned at an earlier entry, and yet the workflow waits for them."""
        woken, self._dormant = self._dormant, {}
        for id, wake in woken.items():
            self.seen.abandoned.discard(id)
            wake()
        return bool(woken)

    def _abandon(self, pending: Pending) -> None:
        for waiting in (self._blocked, self._dormant, self._ready):
            waiting.pop(pending.id, None)
        is_known = pending.id in self.seen.expected or pending.id in self.seen.abandoned
        if pending.is_ordered and not (self.closed or is_known):
            self._withdraw_later([pending])

    def _withdraw_later(self, abandoned: Iterable[Pending]) -> None:
        self._abandoned += abandoned
        if self._abandoned and self._withdrawing is None:
            self._withdrawing = self._spawn(self._withdraw())

    async def _withdraw(self) -> None:
        tasks.owner.set(None)
        try:
            while self._abandoned:
                some = self._abandoned[-_ABANDONED_AT_ONCE:]
                del self._abandoned[-_ABANDONED_AT_ONCE:]
                if asking := [pending.asked_by for pending in some if pending.asked_by]:
                    await asyncio.wait(asking)
                signals = {pending.id: pending.signal for pending in some if pending.signal is not None}
                await self._record(" ".join(ABANDONED + pending.id for pending in some), signals)
        finally:
            self._withdrawing = None

    async def _close(self) -> None:
        self.closed = True
        while self._operations:
            await asyncio.wait(self._operations)
        if self._root.done() and self._pending and not (self._ending or self._failure):
            # A signal that one of these has been given belongs to the next wait.
            known = self.seen.expected.keys() | self.seen.abandoned
            self._withdraw_later(each for each in self._pending.values() if each.signal and each.id not in known)
            while self._operations:
                await asyncio.wait(self._operations)
        if self._failure is not None:
            raise self._failure
        if self._ending is not None:
            raise Suspended(self._ending)
        waiting = [] if self._root.done() else [id for id, pending in self._blocked.items() if pending.is_wanted()]
        if waiting or self.unsettled:
            raise Suspended(self._suspension({*waiting, *self.unsettled}))

    async def _settle(self) -> None:
        for _ in range(_SETTLING_TURNS):
            if self._root.done():
                return
            await asyncio.sleep(0)
        self._is_settled = True

    def _has_stalled(self) -> bool:
        return bool(self._blocked or self._dormant or self._ready or self._replayed)

    async def _all_wait(self) -> bool:
        if not self._stands_still():
            return False
        before = self._last_change
        await self._settle()
        return before == self._last_change and self._stands_still()

    def _stands_still(self) -> bool:
        if self._operations or not self._pending or not self._has_stalled():
            return False
        quiet = time.monotonic() - self._last_change
        if self._patience is not None:
            return quiet > self._patience and not self.is_busy()
        if quiet > _PATIENCE_SECONDS:  # they are a library's, and are not waited for again
            self._tasks = {task: by for task, by in self._tasks.items() if tasks.is_idle(task, self._pending)}
            if tasks.is_synchronizing(self._root):  # only a branch that waits is left to wake it
                return True
        return self._all_idle()

    def _all_idle(self) -> bool:
        return all(tasks.is_idle(task, self._pending) for task in (self._root, *self._tasks))

    def _suspension(self, operations: set[str]) -> Suspend:
        words = (pending.words for id, pending in self.reached.items() if id in operations)
        more = f", and {len(operations) - _WAITS_SHOWN:,} more" if len(operations) > _WAITS_SHOWN else ""
        return Suspend(tuple(operations), ", ".join(islice(words, _WAITS_SHOWN)) + more)
