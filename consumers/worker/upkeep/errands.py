"""Blocking calls to a cluster's nodes, each on a thread, so that a node which is away holds up no other's leases."""

import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

T = TypeVar("T")


class Errands(Generic[T]):
    """One at a time for each key. A thread ends with its errand, since the supervisor forks."""

    def __init__(self, *, threaded: bool) -> None:
        self._threaded = threaded
        self._open: dict[Hashable, Future[T]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._open

    def __bool__(self) -> bool:
        return bool(self._open)

    def start(self, key: Hashable, work: Callable[[], T]) -> None:
        future = self._open[key] = Future()

        def do() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

        try:
            if self._threaded:
                return threading.Thread(target=do, name="perdure-node", daemon=True).start()
        except RuntimeError:  # there is no thread to spare
            pass
        do()

    def wait(self, seconds: float, keys: Iterable[Hashable] | None = None) -> None:
        if self._threaded:
            wait([self._open[key] for key in (self._open if keys is None else keys)], seconds)

    def finished(self) -> list[T]:
        """Each result is given once. An errand's exception is raised."""
        return [self._open.pop(key).result() for key, future in list(self._open.items()) if future.done()]

    def result_of(self, work: Callable[[], T], seconds: float) -> T | None:
        """Of this work, or of the last if that was still under way. None if it takes longer."""
        if not self:
            self.start(None, work)
            self.wait(seconds)
        return next(iter(self.finished()), None)
