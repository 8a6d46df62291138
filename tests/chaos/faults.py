"""The fleet, and what is done to it. A fault that lasts holds its target's lock, so that two never add up."""

import json
import signal
import struct
import threading
import time
from contextlib import suppress

import psutil
import redis

from perdure.testing import Fault
from support import eventually
from support.proxy import Proxy

LEASE = 1
LONGEST_FREEZE = 3.0


class Line:
    """A proxy to Redis that can be told to lose requests or replies."""

    def __init__(self, site):
        self.verdicts = []
        self.proxy = site.stack.enter_context(
            Proxy(site.server, lambda _: self.verdicts.pop() if self.verdicts else None)
        )


class Worker:
    def __init__(self, site, name, without):
        self._site, self._name, self._without = site, name, without
        self.lock, self.line = threading.Lock(), Line(site)
        self.skew_file = site.folder / f"skew-{name}"
        self.skew_file.write_bytes(struct.pack("d", 0))
        self.start()

    def start(self):
        flags = ["--name", self._name, "--lease", LEASE, "--drain", 1, "--concurrency", 50]
        env = {
            "PERDURE_URL": self.line.proxy.url,
            "CHAOS_SKEW_FILE": str(self.skew_file),
            "CHAOS_WITHOUT": self._without,
        }
        self.command = self._site.start("worker", "chaos.shop:app", *flags, **env)
        eventually(lambda: "is ready" in self.command.err or self.command.code is not None, timeout=120)
        if self.command.code is not None:
            # A process manager would do the same for a worker that found Redis away for too long.
            assert "cannot be used" in self.command.err, self.command.err
            self.start()


class Fleet:
    _INTERRUPTING = ("kill_process", "kill_worker", "stop_worker", "freeze_worker", "freeze_process")
    _OF_LINES = ("drop_replies", "drop_requests", "cut_connections")
    KINDS = (*_INTERRUPTING, *_OF_LINES, "kill_redis", "fill_memory", "skew_clock", "break_streams")

    def __init__(self, site, without):
        self._site, self._redis_lock = site, threading.Lock()
        self.model_faults, self.clients_line = [], Line(site)
        self.workers = [Worker(site, name, without) for name in ("a", "b", "c")]

    def begin(self, kind, chance):
        """Start a fault on a thread of its own, and return that. None if now is not the time for it."""
        worker, size = chance.choice(self.workers), chance.random()
        lock = (
            self._redis_lock
            if kind in ("kill_redis", "fill_memory")
            else worker.lock
            if kind in self._INTERRUPTING
            else threading.Lock()
        )
        if (kind in self._INTERRUPTING and self._a_step_looks_guilty()) or not lock.acquire(blocking=False):
            return None

        def inflict():
            try:
                getattr(self, kind)(worker, size)
            finally:
                lock.release()

        (thread := threading.Thread(target=inflict, daemon=True)).start()
        return thread

    def kill_process(self, worker, size):
        with suppress(psutil.NoSuchProcess):
            self._child(worker, size).kill()

    def kill_worker(self, worker, size):
        worker.command.kill()
        worker.start()

    def stop_worker(self, worker, size):
        worker.command.signal(signal.SIGTERM)
        worker.command.wait()
        worker.start()

    def freeze_worker(self, worker, size):
        worker.command.signal_all(signal.SIGSTOP)
        time.sleep(2 * LEASE + size * (LONGEST_FREEZE - 2 * LEASE))
        worker.command.signal_all(signal.SIGCONT)

    def freeze_process(self, worker, size):
        with suppress(psutil.NoSuchProcess):
            (child := self._child(worker, size)).suspend()
            time.sleep(size * LONGEST_FREEZE)
            child.resume()

    def kill_redis(self, worker, size):
        self._site.server.kill()
        time.sleep(1.5 * LEASE * size)
        self._site.server.start()

    def fill_memory(self, worker, size):
        raw = self._site.raw
        raw.config_set("maxmemory", raw.info("memory")["used_memory"] // 2)
        time.sleep(0.3 + size)
        raw.config_set("maxmemory", 0)

    def drop_replies(self, worker, size):
        self._line(worker, size).verdicts += ["after"] * 3

    def drop_requests(self, worker, size):
        self._line(worker, size).verdicts += ["before"] * 3

    def cut_connections(self, worker, size):
        self._line(worker, size).proxy.cut_all()

    def skew_clock(self, worker, size):
        with worker.skew_file.open("r+b") as file:
            file.write(struct.pack("d", (size - 0.5) * 2 * 86400))

    def break_streams(self, worker, size):
        self.model_faults += [
            Fault.cut(),
            Fault.truncate(),
            Fault.stall(),
            Fault.status(503),
            Fault.status(429, retry_after=size / 2),
        ]

    def _line(self, worker, size):
        return self.clients_line if size < 0.25 else worker.line

    def _child(self, worker, size):
        children = eventually(worker.command.children)
        return children[int(size * len(children))]

    def _a_step_looks_guilty(self):
        """Three deaths while alone park a step, as they should. One that has had its first is left in peace."""
        raw, key = self._site.raw, self._site.key
        try:
            refs = [
                ref.decode().split(":")
                for holder in raw.zrange(key("holders"), 0, -1)
                for ref in raw.zrange(key("held", holder.decode()), 0, -1)
            ]
            for lane in ("alone", "sole"):
                jobs = raw.lrange(key("queue", f"perdure.default.{lane}"), 0, -1)
                refs += [(run, step.replace("_", ".")) for run, step, _ in (job.decode().split("-") for job in jobs)]
            reads = raw.pipeline(transaction=False)
            for run, step in refs:
                reads.hget(key("steps", run), step)
            return any(json.loads(step).keys() & {"deaths", "host_losses"} for step in reads.execute() if step)
        except redis.RedisError:
            return True
