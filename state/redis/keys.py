"""Every Redis key of a namespace. `make format` writes the same table for Lua, as state/lua/declared/keys.lua."""

import os
import re

from perdure.state.common import checks, settings
from perdure.state.common.errors import InvalidInput
from perdure.state.redis.partitions import tag_of

FORMAT = 1
DEFAULT_NAMESPACE = "perdure"

# A name that ends in ":" is completed by an id. docs/reference/format.md says what each key holds.
_OURS = (
    "meta", "routes", "active", "uncertain", "holders", "holder:", "held:", "key:", "run:", "steps:",
    "session:", "inbox:", "journal:", "values:", "approvals", "deadlines", "schedules", "subscriptions", "inner:",
    "children:", "halted:", "attention:", "undo:", "effect:", "effect_waiters:", "signals:", "listeners:",
    "signal_keys:", "sent:", "revoked:", "about:", "docs:", "writers:", "doc_waiters:", "deltas:", "streaming:",
    "runs", "runs_by:", "batch:", "batch_counts:", "batch_ended:", "parked", "parked_groups", "parked_group:",
    "actions", "ticks", "window:", "line:", "held_back", "gates:", "gate_line:", "gate_rounds:", "gate_queues:",
    "slots:", "starts:", "cooling:", "archived_runs", "wanted", "wanted_by:", "moves", "staged:", "forks:", "derived:",
    "retention", "backlog", "tasks:", "blockers:", "idle:", "signal_index:", "listener_index:",
    "questions", "questions_in:", "paused:", "urgent:", "urgent_streak:", "borrowed:",
    "doc_line:", "receipts:", "lingering:", "outbox", "reservation:", "permit:", "effect_away:", "effect_watchers:",
    "loans", "loans_due", "action_lists", "action_runs:",
    "schedule:", "schedule_names", "schedules_due", "schedules_by:", "seeds", "seed_users:",
)  # fmt: skip
_CHANNELS = ("wake:", "changed:", "halt:", "live:", "relay:")
OURS = {name.rstrip(":"): name for name in _OURS + _CHANNELS}
RQS = {
    "job": "job:", "queue": "queue:", "queues": "queues", "scheduled": "scheduled:", "started": "wip:",
    "failed": "failed:", "worker": "worker:", "workers": "workers", "queue_workers": "workers:",
    "suspended": "suspended",
}  # fmt: skip


class Keys:
    """With a `partition`, those of that partition of a cluster. They all have its hash tag."""

    def __init__(self, namespace: str | None = None, partition: int | None = None) -> None:
        if namespace is None:
            namespace = settings.read("PERDURE_NAMESPACE") or DEFAULT_NAMESPACE
            if not checks.is_name(namespace):  # it is not shown, since another variable's value may have landed here
                raise InvalidInput("PERDURE_NAMESPACE is not valid: use 1 to 64 letters, digits, '_' or '-'.")
        self.namespace = checks.name(namespace, "The namespace")
        rq = os.environ.get("RQ_KEY_PREFIX", "rq")  # not cleaned, because RQ takes it as it is
        if not re.fullmatch(r"[\w.:/{}-]+", rq, re.ASCII):
            raise InvalidInput(f"RQ_KEY_PREFIX is {checks.brief(rq)}: use letters, digits and _ . : / - {{ }}.")
        if partition is not None:
            if "{" in rq:
                raise InvalidInput("RQ_KEY_PREFIX has a hash tag, and on a cluster perdure sets its own. Remove it.")
            rq = f"{rq}:{{{tag_of(partition)}}}"
        self.prefix, self.rq_prefix = f"{rq}:perdure:{namespace}:", f"{rq}:"

    def __call__(self, name: str, identifier: str = "") -> str:
        return (self.prefix + OURS[name] if name in OURS else self.rq_prefix + RQS[name]) + identifier
