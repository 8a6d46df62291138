"""Every Redis key of a namespace. In the Lua scripts, `key.NAME` stands for an entry of the same table."""

import hashlib
import os
import re
import secrets

from perdure.state import checks
from perdure.state.errors import InvalidInput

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


def opaque(text: str) -> str:
    """Stand in for user's text in a key, so that any text is safe there and none is revealed."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def new_run_id() -> str:
    return "run_" + secrets.token_hex(10)


def child_run_id(parent: str, operation: str, index: int) -> str:
    """Derived, so that a tool that is entered again finds its children with nothing to look up."""
    return "run_" + opaque(f"{parent}:{operation}:{index}")[:20]


def split_step_id(text: str) -> tuple[str, str, int] | None:
    """The run, the step and the number in the id of an uncertain attempt or of a request for approval."""
    found = re.fullmatch(r"(run_[0-9a-f]{20}):([0-9a-z.]{1,100}):([0-9]{1,9})", text)
    return found and (found[1], found[2], int(found[3]))


def is_run_id(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(r"run_[0-9a-f]{20}", text) is not None


def new_token() -> str:
    """Name one request, so that a script knows it when it is sent again."""
    return secrets.token_hex(8)
