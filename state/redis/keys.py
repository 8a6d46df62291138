"""Every Redis key of a namespace. In the Lua scripts, `key.NAME` stands for an entry of the same table."""

import os
import re

from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput

FORMAT = 1
DEFAULT_NAMESPACE = "perdure"
JOB_FUNCTION = "perdure.consumers.stock.run"

# A name that ends in ":" is completed by an id. docs/format.md says what each key holds.
_OURS = (
    "meta", "routes", "active", "uncertain", "holders", "holder:", "held:", "key:", "run:", "steps:",
    "session:", "inbox:", "journal:", "values:", "approvals", "deadlines", "schedules", "subscriptions", "inner:",
    "children:", "halted:", "attention:", "undo:", "effect:", "effect_waiters:", "signals:", "listeners:",
    "signal_keys:", "sent:", "revoked:", "about:", "docs:", "writers:", "doc_waiters:", "deltas:", "streaming:",
    "runs", "runs_by:", "batch:", "batch_counts:", "batch_ended:", "parked", "parked_groups", "parked_group:",
    "actions", "ticks", "window:", "line:", "held_back", "gates:", "gate_line:", "gate_rounds:", "gate_queues:",
    "slots:", "starts:", "cooling:", "archived_runs", "wanted", "wanted_by:", "moves", "staged:", "forks:", "derived:",
    "retention",
)  # fmt: skip
_CHANNELS = ("wake:", "changed:", "halt:", "live:")
_RQ = {
    "job": "job:",
    "queue": "queue:",
    "queues": "queues",
    "scheduled": "scheduled:",
    "started": "wip:",
    "failed": "failed:",
    "worker": "worker:",
    "workers": "workers",
    "queue_workers": "workers:",
}


class Keys:
    def __init__(self, namespace: str | None = None) -> None:
        if namespace is None:
            namespace = os.environ.get("PERDURE_NAMESPACE") or DEFAULT_NAMESPACE
        self.namespace = checks.name(namespace, "The namespace")
        rq = os.environ.get("RQ_KEY_PREFIX", "rq")
        if not re.fullmatch(r"[\w.:/{}-]+", rq, re.ASCII):
            raise InvalidInput(f"RQ_KEY_PREFIX is {checks.brief(rq)}: use letters, digits and _ . : / - {{ }}.")
        self.table = {name.rstrip(":"): f"{rq}:perdure:{namespace}:{name}" for name in _OURS + _CHANNELS}
        self.table |= {name: f"{rq}:{suffix}" for name, suffix in _RQ.items()}

    def __call__(self, name: str, identifier: str = "") -> str:
        return self.table[name] + identifier
