"""What the apps and the scenarios of these tests share."""

from collections import Counter

from releases import versions
from support import eventually, ledger

DAY = 86400


def act(ctx, what):
    """An effect outside perdure, with the key that it was made under and the version that made it."""
    ledger.write(what, key=ctx and ctx.idempotency_key, version=versions.loaded())
    return what


def counts():
    return dict(Counter(ledger.order()))


def made_by(what):
    return [entry["version"] for entry in ledger.entries(what)]


def reaches(run, status, waits_for=""):
    def arrived():
        info = run.info()
        said = " ".join(each.waits_for or "" for each in (info, *info.steps))
        return info.status == status and waits_for in said and info

    try:
        return eventually(arrived)
    except AssertionError:
        raise AssertionError(f"Not {status} {waits_for!r}: {run.info()}") from None
