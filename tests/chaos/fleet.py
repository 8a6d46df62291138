"""The workers, their lines to Redis, and the model that they call."""

import math
import multiprocessing
import os
import re
import signal
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import psutil

from chaos.host import Dials
from perdure.testing import Fault, Reply
from support.processes import Command
from support.proxy import Proxy

LEASE = 1
_START_SECONDS = 120
_NODE_PORT = re.compile(rb"(?<=\n127\.0\.0\.1\r\n:)\d+")


class Line:
    """A proxy to each Redis server, which can be told to lose requests or replies."""

    def __init__(self, site):
        self.verdicts, self._aims, self._proxies, self._stack = [], {}, {}, site.stack.enter_context(ExitStack())
        if site.cluster:
            self.url = site.cluster.url_of([self._proxy_to(node.port).port for node in site.cluster.nodes])
        else:
            self.url = self._proxy_to(site.server.port).url

    def cut_all(self):
        for proxy in list(self._proxies.values()):
            proxy.cut_all()

    def _proxy_to(self, port):
        if port not in self._proxies:
            proxy = Proxy(SimpleNamespace(port=port), self._judge, rewrite=self._name_proxies)
            self._proxies[port] = self._stack.enter_context(proxy)
        return self._proxies[port]

    def _name_proxies(self, reply):
        """In the place of the nodes, in a reply to CLUSTER SLOTS."""
        return _NODE_PORT.sub(lambda port: b"%d" % self._proxy_to(int(port[0])).port, reply)

    @contextmanager
    def losing_reply_to(self, *texts):
        """Of the first request that has all these texts. Gives a function that says whether that has come."""
        parts = tuple(text.encode() for text in texts)
        self._aims[parts] = True
        try:
            yield lambda: parts not in self._aims
        finally:
            self._aims.pop(parts, None)

    def _judge(self, request):
        for parts in list(self._aims):
            if all(part in request for part in parts) and self._aims.pop(parts, None):
                return "after"
        with suppress(IndexError):
            return self.verdicts.pop()


class Spell:
    """A time in which the surroundings are wrong, so that a run may park."""

    def __init__(self):
        self._lock, self.ends = threading.Lock(), -math.inf

    def __enter__(self):
        self._lock.acquire()
        self.ends = math.inf

    def __exit__(self, *_):
        self.ends = time.monotonic()
        self._lock.release()

    def is_over(self):
        return self.ends < math.inf


class Worker:
    """It also serves a queue of its own name, by which a fault brings an order to it."""

    def __init__(self, site, name, without, wait):
        self._site, self.name, self._without, self._wait = site, name, without, wait
        self.line, self.dials = Line(site), Dials.at(site.folder / f"dials-{name}")
        self.release, self.is_broken = 1, False
        self._restarting, self.deploying = threading.Lock(), threading.Lock()
        self._start()
        site.stack.callback(self._kill)

    def restart(self, *, gracefully=True):
        with self._restarting:
            if gracefully:
                with suppress(ProcessLookupError):
                    self._command.signal(signal.SIGTERM)
                self._command.wait()
            self._kill()
            self._start()
            self.await_ready()

    def await_ready(self):
        assert self._wait(self._is_ready, _START_SECONDS), self._command.err

    def _is_ready(self):
        if self._command.code is not None:
            # A process manager would do the same for a worker that found Redis away for too long.
            assert "cannot be used" in self._command.err, self._command.err
            self._start()
        return "is ready" in self._command.err

    def last_words(self):
        """The end of its log, if it has exited unasked."""
        if not self._restarting.acquire(blocking=False):
            return None
        try:
            return (
                None if self._command.code is None else f"exit code {self._command.code}\n{self._command.err[-2000:]}"
            )
        finally:
            self._restarting.release()

    def children(self):
        with suppress(psutil.NoSuchProcess):
            return self._command.children()
        return []

    def each_process(self, act):
        """The supervisor comes first, so that it forks no child that is missed. Returns those that were reached."""
        reached = []
        with suppress(psutil.NoSuchProcess):
            act(supervisor := psutil.Process(self._command.pid))
            reached.append(supervisor)
            for process in supervisor.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    act(process)
                    reached.append(process)
        return reached

    @contextmanager
    def frozen(self):
        processes = self.each_process(psutil.Process.suspend)
        try:
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    @contextmanager
    def steady(self):
        """It is ready, and is not restarted meanwhile."""
        with self._restarting:
            yield

    def _start(self):
        flags = ["--name", self.name, "--lease", LEASE, "--drain", 1, "--concurrency", 50]
        env = {
            "PERDURE_URL": self.line.url,
            "CHAOS_WORKER": self.name,
            "CHAOS_DIALS": str(self._site.folder / f"dials-{self.name}"),
            "CHAOS_WITHOUT": self._without,
            "CHAOS_RELEASE": str(self.release),
            "CHAOS_BROKEN": "yes" if self.is_broken else "",
        }
        arguments = ["worker", "chaos.shop:app", *flags, "--queues", f"{self.name},default"]
        self._command = Command(arguments, os.environ | env, self._site.folder)

    def _kill(self):
        self._command.kill()


class Fleet:
    def __init__(self, site, without, wait):
        multiprocessing.set_forkserver_preload(["chaos.preload"])
        self.wrong_key, self.broken_code = Spell(), Spell()
        self._site, self.redis_lock = site, threading.Lock()
        self.model_faults, self.clients_line = [], Line(site)
        self._model = site.model(self._answer)
        self.workers = {name: Worker(site, name, without, wait) for name in "abcd"}
        for worker in self.workers.values():
            worker.await_ready()

    @contextmanager
    def one_server(self, dice):
        """The server, or one of a cluster's primaries. No other server is harmed meanwhile, or is still recovering."""
        with self.redis_lock:
            yield dice.choice(self._site.cluster.primaries) if self._site.cluster else self._site.server
            if self._site.cluster:
                self._site.cluster.settle()

    def _answer(self, request):
        self._model.requests.clear()
        if not self.wrong_key.is_over():
            return Fault.status(401, "Incorrect API key provided.")
        with suppress(IndexError):
            return self.model_faults.pop()
        order = {"order": int(request.prompt)}
        first = Reply(calls=[("look_up", order), ("pay", order | {"what": "charge"})])
        return [first, Reply(calls=[("ship", order)]), "shipped"][request.turn]
