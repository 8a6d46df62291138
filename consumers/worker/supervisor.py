"""`perdure worker`: import the app once, fork children from it, and renew their leases."""

import logging
import os
import resource
import select
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from perdure.consumers.definitions import app as apps
from perdure.consumers.execution import tracing
from perdure.consumers.execution.containment import spawning
from perdure.consumers.worker import isolation
from perdure.consumers.worker.burst import Burst
from perdure.consumers.worker.catalog import Offer, offer
from perdure.consumers.worker.child import Assignment, Child
from perdure.consumers.worker.meter import AttemptReport, Meter
from perdure.consumers.worker.process import WATCHED_SIGNALS, Process
from perdure.consumers.worker.settings import Settings
from perdure.consumers.worker.startup import preload
from perdure.consumers.worker.upkeep.errands import Errands
from perdure.consumers.worker.upkeep.heartbeat import Heartbeat, News
from perdure.consumers.workspaces import kept
from perdure.consumers.workspaces.sandbox import Sandbox
from perdure.state.commands.maintenance import Interrupted
from perdure.state.common.errors import InvalidInput, StoreError, StoreUnavailable
from perdure.state.queries import overview
from perdure.state.redis import health
from perdure.state.redis.store import Store

log = logging.getLogger("perdure.worker")

_FIRST_CONTACT_SECONDS = 10.0
_EXIT_SECONDS = 3.0  # for the lifespan's clean-up, after the drain
_HUNG_SECONDS = 5.0
_FAILED_START_SECONDS = 1.0
_SUBSCRIBING_SECONDS = 0.05
_UNTIL_SECONDS = 0.05
_BURST_SECONDS = 0.2


class Supervisor:
    def __init__(self, store: Store, settings: Settings, meter: Meter | None = None) -> None:
        self.heartbeat = Heartbeat(store, settings, listed=True)
        self.heartbeat.on_interrupted = self._observe_interrupted
        self.before_child: Callable[[], None] = lambda: None
        self._store = store
        self._settings = settings
        self._meter = meter
        if meter is not None:
            store.on_error = lambda: meter.redis_failed(1)
        self._children: list[Process] = []
        self._stops_asked = 0
        self._stopping = self._was_ready = False
        self._start_after = 0.0
        self._started = time.monotonic()

    def prepare(self, app_path: str | None, *, schedules: bool = True) -> apps.App:
        """Check the server and import the app. Any error here is the user's to fix."""
        self._check_server()
        # Importing takes seconds, and silence for that long would look like an outage and delay a takeover.
        self.heartbeat.beat()
        with ExitStack() as stack:
            with suppress(RuntimeError):  # with no thread to spare, it stays silent
                stack.enter_context(self.heartbeat.beating())
            spawning.install()
            self._app = app = apps.load(app_path)
            preload(app, self._settings.queues)
            self._exports_spans = tracing.preload()
        self.heartbeat.register_app(app, schedules=schedules)
        return app

    def run(self, until: Callable[[], bool] | None = None) -> None:
        """Work until SIGTERM, SIGINT or `until`, and then drain. A second signal ends the drain."""
        _raise_file_limit()
        disks = ExitStack()
        if any(isinstance(agent.workspace, Sandbox) for agent in self._app.agents.values()):
            with suppress(OSError):  # the step that needs a disk says so
                disks.enter_context(kept.attached())  # so that they outlast each of its processes
        try:
            with self._signals() as alarm:
                while self._children or not self._stopping:
                    self._collect()
                    if not self._stopping and (self._stops_asked or (until and until())):
                        self._drain()
                    self._kill_overdue()
                    if time.monotonic() >= self.heartbeat.next_look:
                        self.heartbeat.look()
                    if time.monotonic() >= self.heartbeat.next_beat:
                        self._act_on(self.heartbeat.beat())
                    self._replace_children()
                    if self._children or not self._stopping:
                        self._sleep(alarm, _UNTIL_SECONDS if until else self._settings.beat_interval)
        finally:
            for child in self._children:
                child.send(signal.SIGKILL)
                while child.poll() is None:
                    time.sleep(0.01)
                self._release(child, "drain")
            self.heartbeat.close()
            disks.close()
        log.info("Worker %s has stopped", self.heartbeat.id)

    def stop_condition(self) -> Callable[[], bool] | None:
        """For `run`, from the settings `burst` and `max_time`."""
        settings, burst = self._settings, Burst(self.heartbeat.id, self.heartbeat.queues)
        next_look, reading = 0.0, Errands[overview.Fleet](threaded=self._store.cluster is not None)

        def met() -> bool:
            nonlocal next_look
            now = time.monotonic()
            if settings.max_time is not None and now - self._started >= settings.max_time:
                log.info("Worker %s has run for its --max-time", self.heartbeat.id)
                return True
            if not (settings.burst and self._was_ready) or now < next_look:
                return False
            next_look = now + _BURST_SECONDS
            with suppress(StoreUnavailable):
                fleet = reading.result_of(lambda: overview.read_blocking(self.heartbeat.link), _BURST_SECONDS / 2)
                if fleet and burst.is_done(fleet):
                    log.info("Worker %s has nothing left to do", self.heartbeat.id)
                    return True
            return False

        return met if settings.burst or settings.max_time is not None else None

    def _check_server(self) -> None:
        if self._store.in_memory:
            raise InvalidInput("memory:// lives in one process. Use perdure.testing.worker() with it, or a real Redis.")
        deadline, warned = time.monotonic() + _FIRST_CONTACT_SECONDS, False
        while True:
            try:
                found = health.check_server(self.heartbeat.link)
                break
            except StoreUnavailable as error:
                if time.monotonic() > deadline and "loading" not in str(error).lower():
                    raise
                if not warned:
                    log.warning("%s Waiting for it.", error)
                warned = True
                time.sleep(0.1)
        if found.problems:
            raise StoreError(" ".join(found.problems))
        for warning in found.warnings:
            log.warning("%s", warning)

    @contextmanager
    def _signals(self) -> Iterator[socket.socket]:
        def note(number: int, _: object) -> None:
            self._stops_asked += number != signal.SIGCHLD

        alarm, self._alarm_writer = socket.socketpair()
        with alarm, self._alarm_writer:
            alarm.setblocking(False)
            self._alarm_writer.setblocking(False)
            signal.set_wakeup_fd(self._alarm_writer.fileno(), warn_on_full_buffer=False)
            previous = {number: signal.signal(number, note) for number in WATCHED_SIGNALS}
            try:
                yield alarm
            finally:
                signal.set_wakeup_fd(-1)
                for number, handler in previous.items():
                    signal.signal(number, handler)

    def _sleep(self, alarm: socket.socket, longest: float) -> None:
        poller = select.poll()
        for line in (alarm, *(child.line for child in self._children if child.line_open)):
            poller.register(line, select.POLLIN)
        due = min(self.heartbeat.next_beat, self.heartbeat.next_look)
        poller.poll(1000 * min(max(due - time.monotonic(), 0), longest))
        with suppress(BlockingIOError):
            alarm.recv(4096)

    def _collect(self) -> None:
        for child in list(self._children):
            ending, was_ready = child.poll(), child.ready
            child.read_messages(self._meter)
            if child.offer is not None:
                self._take_offer(child, child.offer)
            if child.ready and not self._was_ready:
                self._was_ready = True
                queues = ", ".join(self.heartbeat.queues)
                log.info("Worker %s is ready, on %s at %s", self.heartbeat.id, queues, self._store.location)
            if child.ready and not was_ready:
                # More steps may wait in the lanes. Other workers watch a child once a beat has found it subscribed.
                soon = 0.0 if child.task.lane else time.monotonic() + _SUBSCRIBING_SECONDS
                self.heartbeat.hurry(soon)
            if ending is not None:
                self._reap(child, ending)
        if os.getpid() == 1:
            self._reap_orphans()

    def _take_offer(self, child: Process, offered: Offer) -> None:
        """The processes that are forked from now on inherit the tools that this one has listed."""
        self.heartbeat.update_process(child.task.holder, offered)
        registry, child.offer = self._app.__perdure__, None
        for place, listing in child.listings.items():
            with suppress(InvalidInput):  # it clashes with what another process has listed
                registry.add_tools(registry.servers[int(place)], listing)
        self.heartbeat.offer = offer(self._app)

    def _reap_orphans(self) -> None:
        """As a container's first process, it inherits every orphan, and each would count against the limit."""
        with suppress(ChildProcessError):
            while dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if any(child.pid == dead.si_pid for child in self._children):
                    return
                os.waitpid(dead.si_pid, 0)

    def _reap(self, child: Process, ending: str) -> None:
        self._children.remove(child)
        child.line.close()
        asked = self._stopping and (child.kill_at is None or not child.ready)
        if self._meter is not None and (child.hung or not (child.leaving or asked)):
            self._meter.process_died()
        if child.hung:
            self._release(child, "crash", "it was ended because a step in it hung")
        elif child.leaving or asked:
            self._release(child, "drain")
        else:
            self._release(child, "crash", ending)
            log.warning("Process %d ended: %s", child.pid, child.failure or ending)
        if not child.ready and not self._stopping:
            if not self._was_ready and child.failure:
                raise InvalidInput(child.failure)
            self._start_after = time.monotonic() + _FAILED_START_SECONDS

    def _release(self, child: Process, cause: str, detail: str | None = None) -> None:
        """Its steps are handed back only after what they started has ended."""
        if not child.end_descendants():
            cause, detail = "lost", "its process ended, and one that it had started could not be ended"
            log.warning("Process %d started a process that could not be ended", child.pid)
        self.heartbeat.end_process(child.task.holder, cause, detail)

    def _drain(self) -> None:
        log.info("Stopping: running steps have %g s to finish", self._settings.drain)
        self._stopping = True
        for child in self._children:
            self._ask_to_end(child, self._settings.drain + _EXIT_SECONDS)

    def _ask_to_end(self, child: Process, seconds: float) -> None:
        child.retiring, child.kill_at = True, time.monotonic() + seconds
        child.send(signal.SIGTERM)

    def _kill_overdue(self) -> None:
        for child in self._children:
            if child.retiring and child.leaving and child.kill_at is None:
                # It retired by itself, and its lifespan's clean-up may wait for the very call that is stuck.
                child.kill_at = time.monotonic() + self._settings.drain + _EXIT_SECONDS
            if child.kill_at is not None and (time.monotonic() >= child.kill_at or self._stops_asked > 1):
                child.kill_at = None
                child.send(signal.SIGKILL)

    def _act_on(self, news: News) -> None:
        for child in self._children:
            if child.task.holder in news.hung and not child.hung:
                log.warning("Process %d has a step that is past its deadline. It is drained, then ended.", child.pid)
                child.hung = True
                # Its other steps may be healthy, if its event loop still turns.
                self._ask_to_end(child, _HUNG_SECONDS if child.task.lane in ("alone", "sole") else self._settings.drain)
        isolated = [child for child in self._children if child.task.lane]
        # A child that has yet to claim is about to take steps that the depths still count.
        # Before the worker is ready, its MCP servers' tools may not be known.
        knows_tools = self._was_ready or not self._app.__perdure__.unlisted
        if self._may_start() and knows_tools and all(child.ready for child in isolated):
            running = [(child.task.lane or "", child.task.limit) for child in isolated if not child.hung]
            depths = {lane: sum(by_partition.values()) for lane, by_partition in news.lanes.items()}
            for lane, limit in isolation.plan(depths, running, self._settings):
                self._start(lane, limit, tuple(news.lanes[lane]))

    def _replace_children(self) -> None:
        serving = sum(not child.task.lane and not child.retiring for child in self._children)
        for _ in range(self._settings.processes - serving if self._may_start() else 0):
            self._start(None, 0)

    def _may_start(self) -> bool:
        return not self._stopping and time.monotonic() >= self._start_after

    def _start(self, lane: str | None, limit: int, partitions: tuple[int, ...] = ()) -> None:
        lists_first = bool(self._app.__perdure__.unlisted) and not (lane or self._was_ready)
        holder, queues = self.heartbeat.add_process(later=lists_first), tuple(self.heartbeat.queues)
        task = Assignment(
            holder, queues, self._meter is not None, self._exports_spans, lane, limit, lists_first, partitions
        )
        settings = replace(self._settings, concurrency=limit) if lane else self._settings

        def main(line: socket.socket, supervisor: int) -> None:
            for sibling in self._children:
                sibling.line.close()
            self.before_child()
            Child(self._app, self._store, settings, task, line).main(supervisor)

        try:
            self._children.append(Process(task, main))
        except OSError as error:
            log.error("Could not start a process: %s", error)
            self.heartbeat.end_process(task.holder, "drain")
            self._start_after = time.monotonic() + _FAILED_START_SECONDS

    def _observe_interrupted(self, steps: list[Interrupted]) -> None:
        if self._meter is not None:
            for step in steps:
                self._meter.attempted(AttemptReport(step.queue, step.handler, "interrupted", step.will_retry))


def _raise_file_limit() -> None:
    """Each open model request is a socket, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
