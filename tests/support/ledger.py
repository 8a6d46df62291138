"""Effects, counted in a file that takes duplicates, and gates that hold a tool until the test opens them."""

import asyncio
import json
import os
import time
from pathlib import Path

FOLDER_VARIABLE = "TEST_FOLDER"


def _path(name):
    return Path(os.environ[FOLDER_VARIABLE]) / name


def write(what, **details):
    line = json.dumps({"what": what, "pid": os.getpid(), "time": time.time(), **details}) + "\n"
    descriptor = os.open(_path("ledger"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    try:
        os.write(descriptor, line.encode())
    finally:
        os.close(descriptor)


def entries(what=None):
    lines = _path("ledger").read_text().split("\n")[:-1] if _path("ledger").exists() else []
    return [entry for entry in map(json.loads, lines) if what in (None, entry["what"])]


def count(what=None):
    return len(entries(what))


def order():
    return [entry["what"] for entry in entries()]


def open_gate(name="go"):
    _path(f"gate-{name}").touch()


def is_open(name="go"):
    return name is None or _path(f"gate-{name}").exists()


def pass_gate(name="go"):
    while not is_open(name):
        time.sleep(0.01)


async def await_gate(name="go"):
    while not is_open(name):
        await asyncio.sleep(0.05)
