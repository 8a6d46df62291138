"""`perdure worker --reload`: run the worker as a child, and replace it when a Python file changes."""

import importlib.util
import logging
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import watchfiles

from perdure.consumers.definitions import app as apps
from perdure.consumers.worker.child import die_with

log = logging.getLogger("perdure.worker")

_LOOK_MILLISECONDS = 200


class Reloader:
    def __init__(self, app: str | None) -> None:
        self._folders = _folders_of(apps.module_name(apps.named(app).partition(":")[0]))
        self._worker: subprocess.Popen[bytes] | None = None
        self._is_stopping = self._is_draining = False

    def run(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._stop)
        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        log.info("Watching the Python files in %s", ", ".join(map(str, self._folders)))
        is_due = True
        for changes in watchfiles.watch(
            *self._folders,
            watch_filter=watchfiles.PythonFilter(),
            rust_timeout=_LOOK_MILLISECONDS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            if changes and not self._is_stopping:
                log.info("%r has changed, so the worker restarts", os.path.relpath(min(path for _, path in changes)))
                is_due = True
                if not self._is_draining:
                    self._drain()
            if self._worker is not None and self._worker.poll() is not None:
                if not self._is_draining:
                    log.warning("The worker has ended. It starts again when a file changes.")
                self._worker, self._is_draining = None, False
            if self._worker is None and self._is_stopping:
                return
            if self._worker is None and is_due:
                self._worker, is_due = _start(), False
                if self._is_stopping:  # the signal came while it started
                    self._drain()

    def _stop(self, *_: object) -> None:
        """The worker takes a second signal as the end of its drain, so it gets one only if the user gave two."""
        if self._is_stopping or not self._is_draining:
            self._drain()
        self._is_stopping = True

    def _drain(self) -> None:
        if self._worker is not None:
            self._is_draining = True
            self._worker.terminate()


def _start() -> subprocess.Popen[bytes]:
    # -B, because cached bytecode misses an edit within the same second. A session of its own keeps Ctrl-C from it.
    command = [sys.executable, "-B", "-m", "perdure", *(each for each in sys.argv[1:] if each != "--reload")]
    return subprocess.Popen(command, start_new_session=True, preexec_fn=partial(die_with, os.getpid()))


def _folders_of(module: str) -> list[Path]:
    """The current folder, and the app's package if that is elsewhere. Nothing is imported."""
    here, spec = Path.cwd(), importlib.util.find_spec(module.partition(".")[0]) if module else None
    found = spec.submodule_search_locations or [spec.origin or ""] if spec else []
    paths = [Path(each).resolve() for each in found if os.path.exists(each)]
    folders = [each if each.is_dir() else each.parent for each in paths]
    return [here, *(each for each in folders if not each.is_relative_to(here))]
