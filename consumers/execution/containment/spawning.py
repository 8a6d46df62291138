"""Wrap the ways in which Python starts a process or a thread, so that each is known as its attempt's."""

import _posixsubprocess
import asyncio
import errno
import itertools
import os
import resource
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, wraps
from multiprocessing.context import ForkServerProcess
from typing import Any
from weakref import WeakKeyDictionary

from perdure.consumers.execution import liveness, shortage
from perdure.consumers.execution.containment import scope as scopes
from perdure.consumers.execution.containment import tags, threads
from perdure.consumers.execution.containment.scope import Scope

# By the module that starts it. The embedded Redis serves every worker, and the tracker cleans up after a death.
_INDEPENDENT = ("perdure.state.redis.", "multiprocessing.resource_tracker")
_POOLS = ("multiprocessing.pool", "concurrent.futures.process")
_FORK_SERVER = "multiprocessing.forkserver"
# By the module whose code they run. These threads stay idle after the work that they were started for.
_SERVANTS = ("concurrent.futures.", "multiprocessing.", "perdure.producers.", threads.__name__)
_ROOM_SECONDS, _PAUSE_SECONDS = 30.0, 0.05

_posix_spawn = os.posix_spawn
_starters: WeakKeyDictionary[threading.Thread, Scope] = WeakKeyDictionary()


class _Tagger:
    """Gives out one process's tags: the first to its helpers, the second to its pools, and two to each attempt."""

    def __init__(self) -> None:
        self.tags = tags.of_process(liveness.own_identity())
        self.owns_process = False
        self._serials = itertools.count()
        self._watchdog: int | None = None

    def next_tag(self) -> int:
        for_attempts = self.tags[2::2]
        return for_attempts[next(self._serials) % len(for_attempts)]

    def watch(self) -> None:
        """Start the process that ends the tagged ones if this one dies, even together with its supervisor."""
        if self._watchdog is not None:
            return
        theirs, ours = os.pipe()
        arguments = [sys.executable, "-I", "-S", tags.__file__, str(self.tags.start), str(self.tags.stop)]
        files = [(os.POSIX_SPAWN_DUP2, theirs, 0), (os.POSIX_SPAWN_CLOSE, 1), (os.POSIX_SPAWN_CLOSE, 2)]
        try:
            # Its own group keeps the worker's signals from it. Some builds of Python, as conda's, have no setsid here.
            _posix_spawn(sys.executable, arguments, os.environ, file_actions=files, setpgroup=0)
            self._watchdog = ours
        except OSError:
            os.close(ours)  # the next process that is started tries again
        finally:
            os.close(theirs)

    def close(self) -> None:
        if self._watchdog is not None:
            os.close(self._watchdog)


_tagger: _Tagger | None = None


def tag_attempts(*, owns_process: bool = False) -> None:
    """With `owns_process`, what is started outside any attempt also ends if this process dies."""
    global _tagger
    install()
    _tagger = _tagger or _Tagger()
    _tagger.owns_process |= owns_process


def release_helpers() -> None:
    """For a process that leaves with all its attempts finished. What its lifespan left running goes on."""
    if _tagger is not None and tags.supported():
        tags.release(_tagger.tags[:1])


@cache
def install() -> None:
    """Call it before the app is imported, which may keep names of its own for these functions."""
    for module, name in (
        (_posixsubprocess, "fork_exec"),
        (subprocess, "_fork_exec"),
        (os, "fork"),
        (os, "forkpty"),
        (os, "posix_spawn"),
        (os, "posix_spawnp"),
    ):
        setattr(module, name, _waiting_for_room(_tagging(getattr(module, name))))
    for owner, name, wrap in (
        (os, "system", _without_blocking),
        (ForkServerProcess, "start", _through_fork_server),
        (threading.Thread, "start", _noting_starter),
        (ThreadPoolExecutor, "submit", _following),
        (ProcessPoolExecutor, "submit", _following),
    ):
        setattr(owner, name, wrap(getattr(owner, name)))
    os.register_at_fork(after_in_child=_forget)


def _forget() -> None:
    """All that a forked process starts inherits its tag."""
    global _tagger
    if _tagger is not None:
        _tagger.close()
    _tagger, scopes.spawn_lock = None, threading.RLock()


def _callers() -> set[str]:
    """The modules on the stack, up to the worker, which may itself have been started by multiprocessing."""
    names = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))  # noqa: SLF001
    return set(itertools.takewhile(lambda name: not name.startswith("perdure.consumers.worker."), names))


def _owner(tagger: _Tagger) -> tuple[Scope | None, bool, int | None]:
    """The attempt that is about to start a process, whether others may come to share that process, and its tag."""
    callers = _callers()
    if any(caller.startswith(_INDEPENDENT) for caller in callers):
        return None, False, None
    own = scopes.current.get()
    # A thread that an attempt started may be a pool's, and at work for another attempt.
    scope, shared = own or _starters.get(threading.current_thread()), own is None or not callers.isdisjoint(_POOLS)
    if scope is None or _FORK_SERVER in callers or (scope.closed and not (scope.failed and scope.is_running())):
        is_pool = not callers.isdisjoint((*_POOLS, _FORK_SERVER))
        return None, False, tagger.tags[is_pool] if tagger.owns_process else None
    if not scope.tag:
        if not scope.failed:
            scope.announce(scope)
        with scopes.spawn_lock:
            scope.tag = scope.tag or tagger.next_tag()
    return scope, shared, scope.tag + shared


def _refuse_if_over(scope: Scope | None) -> None:
    if scope is not None and scope.failed and scope is scopes.current.get():
        scope.cut_short = True
        raise RuntimeError("This attempt is over, so it cannot start a process.")


def _tagging(start: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(start)
    def tagged(*args: Any, **kwargs: Any) -> Any:
        if (tagger := _tagger) is None:
            return start(*args, **kwargs)
        scope, shared, tag = _owner(tagger)
        with scopes.spawn_lock:
            _refuse_if_over(scope)
            if tag is None or not tags.supported():
                return start(*args, **kwargs)
            tagger.watch()
            previous = tags.put(tag)
            try:
                started = start(*args, **kwargs)
            finally:
                if _tagger is tagger:  # and not in the child of a fork
                    tags.put(previous)
            if scope is not None and shared:
                scope.pooled += (started[0] if isinstance(started, tuple) else started,)
            return started

    return tagged


def _waiting_for_room(start: Callable[..., Any]) -> Callable[..., Any]:
    """The worker's own threads count against a limit on processes, and must not be what makes a tool fail."""

    @wraps(start)
    def patient(*args: Any, **kwargs: Any) -> Any:
        give_up = time.monotonic() + _ROOM_SECONDS
        while True:
            try:
                return start(*args, **kwargs)
            except OSError as error:
                scope = _tagger and scopes.current.get()
                if not scope or scope.closed or error.errno not in (errno.EAGAIN, errno.ENOMEM):
                    raise
                threads.make_room()
                if asyncio._get_running_loop() or time.monotonic() > give_up:  # noqa: SLF001
                    raise error from shortage.Shortage("no process could be started")
            time.sleep(_PAUSE_SECONDS)
            _refuse_if_over(scope)

    return patient


def _without_blocking(system: Callable[..., int]) -> Callable[..., int]:
    """os.system would hold the lock for as long as its command runs."""

    @wraps(system)
    def run(command: Any) -> int:
        if _tagger is None:
            return system(command)
        sys.audit("os.system", command)
        return os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", command], os.environ), 0)[1]

    return run


class _TagsItsReader:
    def __init__(self, tag: int) -> None:
        self._limits = (tag, resource.RLIM_INFINITY)

    def __reduce__(self) -> tuple[Any, ...]:
        return resource.setrlimit, (tags.RLIMIT_LOCKS, self._limits)


def _through_fork_server(start: Callable[[Any], None]) -> Callable[[Any], None]:
    """Such a process inherits the server's tag. It takes its own before it runs, and is given it in case it is slow."""

    @wraps(start)
    def tagged(process: Any) -> None:
        scope, shared, tag = (None, False, None) if _tagger is None else _owner(_tagger)
        _refuse_if_over(scope)
        if tag is None or not tags.supported():
            return start(process)
        process.__perdure__ = _TagsItsReader(tag)
        start(process)
        with scopes.spawn_lock:
            with suppress(ProcessLookupError):
                tags.put(tag, process.pid)
            if scope is not None and scope.failed:
                process.kill()
            elif scope is not None and shared:
                scope.pooled += (process.pid,)

    return tagged


def _noting_starter(start: Callable[[threading.Thread], None]) -> Callable[[threading.Thread], None]:
    @wraps(start)
    def noted(thread: threading.Thread) -> None:
        scope = _tagger and (scopes.current.get() or _starters.get(threading.current_thread()))
        if scope:
            _starters[thread] = scope
            if scope.is_reconciled and not _is_servant(thread):
                scope.follow(thread)
        start(thread)

    return noted


def _is_servant(thread: threading.Thread) -> bool:
    code = getattr(thread, "_target", None) or thread
    return str(getattr(code, "__module__", None)).startswith(_SERVANTS)


def _following(submit: Callable[..., Future[Any]]) -> Callable[..., Future[Any]]:
    @wraps(submit)
    def followed(*args: Any, **kwargs: Any) -> Future[Any]:
        scopes.follow(future := submit(*args, **kwargs))
        return future

    return followed
