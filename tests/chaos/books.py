"""The outside world: a file for each order and kind of effect. It takes duplicates."""

import os
from pathlib import Path

from support import ledger


def _page(kind, order):
    return Path(os.environ[ledger.FOLDER_VARIABLE]) / "books" / f"{kind}-{order}"


def enter(kind, order, key):
    with _page(kind, order).open("a") as page:
        page.write(f"{key}\n")


def keys(kind, order):
    return _page(kind, order).read_text().split() if _page(kind, order).exists() else []
