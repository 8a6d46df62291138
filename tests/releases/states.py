"""Leave runs of the shop in every state, and bring each to its end. These run under the version that is tested."""

from perdure import Admin, Budget, Client, RunCancelled
from perdure.testing import Clock
from releases.effects import DAY, reaches
from support import eventually, ledger

CHAT = {"session": "chat", "key": "chat é", "principal": "ann", "metadata": {"plan": "pro"}}
LINED = [f"lined {number}" for number in range(10)]
BATCH = [{"what": "batch 0"}, {"what": "batch 1"}]

# Each run's result, or how else it ends.
RESULTS = {
    "done": "done: done",
    "archived": "archived: archived",
    "archived asleep": "archived asleep: after",
    "cancelled": "<cancelled>",
    "deadline": "<cancelled>",
    "queued": "queued: queued",
    "delayed": "delayed",
    "asleep": "asleep: after",
    "inbox": "inbox: inbox",
    "signal": "signal: late",
    "early": "early: kept",
    "approval": "approval",
    "granted": "granted",
    "map": [f"item {number}" for number in range(5)],
    "back-off": ["climb: first", "climb: second"],
    "cut safe": "cut safe",
    "cut never": "settled",
    "cut reconciled": "found",
    "cut inside": "settled",
    "cut request": "cut request: cut request",
    "document": "document: writer 1, writer 2",
    "slot": "slot",
    "no slot": "no slot",
    "rate": "rate",
    "over rate": "over rate",
    "key done": "key done",
    "key owner": "settled",
    "key repeat": "settled",
    "uncertain": "settled",
    "reconciling": "found",
    "parked": "parked",
    "failed": ["halted: after", "failed: mended"],
    "undoing": "<cancelled>",
    "steered": "steering: steering",
    "steering": "steering: steering",
    "harness": "seed\nline\n",
    "batch 0": "batch 0: first",
    "batch 1": "batch 1: late",
    "archived tick": "tick",
    "second tick": "tick",
    "key reused": "key done",
    "more in chat": "more in chat: more in chat",
    "more in fork": "more in fork: more in fork",
    "more in archived": "more in archived: more in archived",
} | {name: name for name in LINED}

# What the ledger has when the first worker is killed, and what it gains afterwards.
EFFECTS_BEFORE = [
    "tick", "done", "archived", "archived asleep: before", "asleep: before", "told of approval", "told of granted",
    "item 0", "climb: first", "rate", "key done", "key owner", "uncertain", "reconciling", "halted: before", "book 1",
    "book 2", "book 3", "undo book 3", "stamp", "batch 0: first", "cut safe: hung", "cut never", "cut never: hung",
    "cut reconciled", "cut reconciled: hung", "cut inside", "cut inside: hung", "cut request: hung", "writer 1: hung",
    "slot: hung",
]  # fmt: skip
EFFECTS_AFTER = [
    "tick", "archived asleep: after", "queued", "delayed", "asleep: after", "inbox", "signal: late", "early: kept",
    "approval", "granted", "item 1", "item 2", "item 3", "item 4", "climb: second", "cut safe", "cut request",
    "writer 1", "writer 2", "slot", "no slot", "over rate", "parked", "halted: after", "failed: mended", "undo book 2",
    "undo book 1", "steered: late", "steering", "harness: late", "batch 1: late", "more in chat", "more in fork",
    "more in archived", *LINED,
]  # fmt: skip


class _Runs(dict):
    """Each run comes to rest before the next starts, so that every version stores the same."""

    def __init__(self):
        self.client = Client()

    def task(self, name, task, *state, arguments=None, **options):
        arguments = {"what": name} if arguments is None else arguments
        return self._add(name, self.client.enqueue(task, arguments, **{"session": name} | options), state)

    def agent(self, name, *state, agent="clerk", **options):
        return self._add(name, self.client.submit(agent, name, **{"session": name} | options), state)

    def _add(self, name, run, state):
        self[name] = run
        reaches(run, *state)
        return run


def _happens(*effects):
    eventually(lambda: all(map(ledger.count, effects)), f"the effects {effects}")


def _only_running(admin, count):
    def at_rest():
        default = next(queue for queue in admin.status().queues if queue.name == "default")
        return (default.running, default.queued) == (count, 0)

    eventually(at_rest, f"{count} running steps, and none queued")


def make():
    """Each run's id by its name. A worker must be running, and is to be killed afterwards."""
    runs, admin = _Runs(), Admin()
    _make_first_tick(runs)
    _make_ended(runs, admin)
    _make_waiting(runs, admin)
    _make_troubled(runs, admin)
    _make_unstarted(runs, admin)
    _make_running(runs, admin)
    return {name: run.id for name, run in runs.items()}


def _latest_tick(client):
    return client.run(client.runs(agent="tick", limit=1).runs[0].id)


def _make_first_tick(runs):
    """It comes first, since the skip would wake everything else."""
    Clock(runs.client).skip(200 * DAY)
    _happens("tick")
    runs["archived tick"] = _latest_tick(runs.client)
    reaches(runs["archived tick"], "done")


def _make_ended(runs, admin):
    runs.agent("archived", "done", key="archived")
    runs.task("archived asleep", "nap", "waiting", "sleep")
    moved = []
    eventually(lambda: moved.append(admin.archive(idle=0)) or sum(moved) == 3, "three archived sessions")
    runs.agent("done", "done", **CHAT, budget=Budget(steps=50))
    chat = runs.client.session("chat")
    chat.append("A person's reply.")
    chat.fork("fork")
    runs.task("cancelled", "pay", "waiting", delay=DAY).cancel(by="ann", reason="a mistake")
    runs.task("key done", "keyed", "done")
    runs.task("rate", "daily", "done")
    admin.set_retention(10_000 * DAY, agent="pay")


def _make_waiting(runs, admin):
    client = runs.client
    runs.task("asleep", "nap", "waiting", "sleep")
    runs.agent("inbox", "queued", session="asleep")
    runs.task("signal", "listen", "waiting", "signal")
    runs.task("deadline", "listen", "waiting", "signal", deadline=DAY)
    early = runs.task("early", "listen", "waiting", "sleep", arguments={"what": "early", "nap": True})
    assert early.signal("go", "kept", key="once")
    runs.task("approval", "ask", "waiting", "approv", arguments={"what": "approval", "tags": {"z": 1.0, "é": None}})
    _happens("told of approval")
    runs.task("map", "spread", "waiting", arguments={})
    _happens("item 0")
    runs.task("back-off", "climb", "waiting", arguments={})
    runs.task("over rate", "daily", "waiting", "limit")
    runs.agent("steered", "waiting", "signal")
    runs.agent("steering", "queued", session="steered", busy="steer")
    runs.agent("harness", "waiting", "signal", agent="wrapped")
    client.submit_many("listen", BATCH, batch="pair")
    for info in client.runs(batch="pair").runs:
        runs[f"batch {info.batch_index}"] = client.run(info.id)
        reaches(client.run(info.id), "waiting", "signal")
    runs["batch 0"].signal("go", "first")
    reaches(runs["batch 0"], "done")


def _make_troubled(runs, admin):
    runs.task("uncertain", "waver", "uncertain")
    runs.task("reconciling", "doubt", "waiting")
    runs.task("parked", "stumble", "parked")
    runs.task("key owner", "keyed", "uncertain", arguments={"what": "key owner", "lost": True})
    runs.task("key repeat", "keyed", "waiting", arguments={"what": "key owner"})
    failed = runs.task("failed", "family", "waiting", arguments={})
    _happens("halted: before")
    _only_running(admin, 0)
    failed.signal("fail")
    reaches(failed, "failed")
    runs.task("undoing", "trip", "waiting", "signal", arguments={}).cancel(compensate=True)
    _happens("undo book 3")


def _make_unstarted(runs, admin):
    runs.task("granted", "ask", "waiting", "approv", queue="later")
    _happens("told of granted")
    admin.pause("later", by="ann")
    runs.client.approve(runs["granted"].info().steps[0].id, by="ann", reason="fine")
    runs.agent("queued", "queued", queue="later")
    runs.task("delayed", "pay", "waiting", delay=DAY)
    for name in LINED:
        runs.task(name, "pay", "queued", queue="later", tenant="acme")


def _make_running(runs, admin):
    for task in ("cut_safe", "cut_never", "cut_reconciled", "cut_inside"):
        runs.task(name := task.replace("_", " "), task, "running")
        _happens(f"{name}: hung")
    runs.agent("cut request", "running")
    runs.agent("document", "running")
    runs.task("slot", "narrow", "running")
    _happens("cut request: hung", "writer 1: hung", "slot: hung")
    runs.task("no slot", "narrow", "waiting", "limit")
    _only_running(admin, 7)
    next(event for event in runs["cut request"].events(timeout=40) if event.type == "text")
    for name in ("cut safe", "cut never", "cut reconciled", "cut inside", "document", "slot"):
        eventually(lambda name=name: any(step.output for step in runs[name].info().steps), f"the output of {name}")


def describe(ids):
    """What a client is told of each run. The archived ones are left out, since reading would wake them."""
    client = Client()
    infos = {name: client.run(id).info() for name, id in ids.items() if "archived" not in name}
    return {
        name: [info.status, [[s.step, s.kind, s.name, s.status, s.attempts, s.cause] for s in info.steps]]
        for name, info in infos.items()
    }


def finish(ids):
    """Do what people would, and give how each run ended. A worker must be running, with the gate "fixed" open."""
    client, admin = Client(), Admin()
    runs = {name: client.run(id) for name, id in ids.items()}

    assert client.submit("clerk", "done", **CHAT).id == ids["done"]
    assert client.submit("clerk", "archived", session="archived", key="archived").id == ids["archived"]
    assert client.submit_many("listen", BATCH, batch="pair").counts().total == 2
    assert not runs["early"].signal("go", "again", key="once")

    assert admin.resume("later")
    (request,) = client.approvals()
    client.approve(request.id, by="bob")
    for name in ("signal", "steered", "harness", "batch 1"):
        runs[name].signal("go", "late")
    assert admin.retry_parked(all=True) == [ids["parked"]]
    runs["failed"].retry()
    for name in ("uncertain", "key owner", "cut never", "cut inside"):
        steps = reaches(runs[name], "uncertain").steps
        admin.resolve(next(step.id for step in steps if step.status == "uncertain"), "done", "settled", by="bob")
    for name in ("cut safe", "cut reconciled", "cut request", "document", "slot", "no slot"):
        reaches(runs[name], "done")
    Clock(client).skip(365 * DAY)
    eventually(lambda: ledger.count("tick") >= 2, "the second tick")
    runs["second tick"] = _latest_tick(client)

    for session in ("chat", "fork", "archived"):
        runs[f"more in {session}"] = client.submit("clerk", f"more in {session}", session=session)
        reaches(runs[f"more in {session}"], "done")
    runs["key reused"] = client.enqueue("keyed", {"what": "key done"}, session="key reused")
    for run in runs.values():
        reaches(run, "cancelled" if run in (runs["cancelled"], runs["deadline"], runs["undoing"]) else "done")
    eventually(lambda: not client.pending(), "all runs to end")
    return {
        "ids": {name: run.id for name, run in runs.items()},
        "results": {name: _result(run) for name, run in runs.items()},
        "notes": {name: client.session(name).doc("notes") for name in ("chat", "fork", "archived", "document")},
        "fork": [message.content for message in client.session("fork").messages() if message.role != "tool"],
        "batch": sorted([each.index, each.value] for each in client.batch("pair").results(timeout=30)),
    }


def _result(run):
    try:
        return run.result(0)
    except RunCancelled:
        return "<cancelled>"
