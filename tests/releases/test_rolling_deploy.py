"""A worker of the release and one of today's code serve one namespace together, for clients of both."""

import itertools
from contextlib import contextmanager

import pytest

from releases import calls
from releases.dumps import opaque
from releases.effects import counts, made_by
from releases.site import PREFIX
from releases.versions import TODAY
from support import eventually, ledger

LEGS = range(4)  # as in relay.py, which only workers import


class Fleet:
    def __init__(self, site, release, *flags):
        self.versions, self._gates = (release, TODAY), itertools.count()
        self.clients = {version: site.caller(version) for version in self.versions}
        self.workers = {
            version: site.worker(version, "relay:app", "--queues", f"{version.name},default", *flags)
            for version in self.versions
        }

    def turn(self, number):
        """Whose turn it is, and the other version's client."""
        return self.versions[number % 2], self.clients[self.versions[(number + 1) % 2]]

    @contextmanager
    def only(self, version):
        """Take up the other worker's one slot. It stays alive, and goes on firing timers."""
        (other,) = set(self.versions) - {version}
        call, gate = self.clients[other], f"gate-{next(self._gates)}"
        run = call(calls.enqueue, "occupy", {"gate": gate}, {"queue": other.name})
        call(calls.reaches, run, "running")
        yield
        ledger.open_gate(gate)
        call(calls.result, run)


def booked(what, leg):
    return [f"{what} call {leg}", f"{what} item {leg}.0", f"{what} item {leg}.1"]


def workflow_effects(what, leg):
    return [f"{what} step {leg}", *booked(what, leg)]


def agent_effects(what):
    calls = [f"{what} {effect} {leg}" for leg in LEGS for effect in ("request", "count", "sign")]
    return [*calls, f"{what} request {len(LEGS)}"]


@pytest.mark.parametrize("content", ["plain", "encrypted"])
def test_runs_are_handed_back_and_forth(site, release, content):
    if content == "encrypted":
        site.env["PERDURE_ENCRYPTION_KEYS"] = site.start(release, "perdure", "encryption", "new-key").wait().out.strip()
    fleet, expected = Fleet(site, release, "--concurrency", 1), {}
    for leg in LEGS:
        version, call = fleet.turn(leg)
        with fleet.only(version):
            # With a key, each version's client must find the runs that the first submission made.
            runs = {what: call(calls.enqueue, "legs", {"what": what}, {"key": what}) for what in ("kept", "undone")}
            agent = call(calls.submit, "courier", "agent", {"key": "agent", "session": "s"})
            for what, run in runs.items():
                assert leg == 0 or call(calls.signal, run, f"leg {leg - 1}", leg)
                assert leg < 2 or not call(calls.signal, run, f"leg {leg - 2}", "a repeat")
                call(calls.reaches, run, "waiting", f"'leg {leg}'")
                expected |= dict.fromkeys(workflow_effects(what, leg), version)
            if leg:
                call(calls.approve, agent)
                expected[f"agent sign {leg - 1}"] = version
            eventually(lambda leg=leg: ledger.count(f"agent count {leg}"))
            call(calls.reaches, agent, "waiting", "approval")
            expected |= dict.fromkeys([f"agent request {leg}", f"agent count {leg}"], version)

    version, call = fleet.turn(len(LEGS))
    undone = [f"undo {what}" for leg in LEGS for what in booked("undone", leg)][::-1]
    with fleet.only(version):
        call(calls.approve, agent)
        assert call(calls.signal, runs["kept"], "leg 3", 4) and call(calls.cancel, runs["undone"])
        for client in fleet.clients.values():
            assert (client(calls.result, runs["kept"]), client(calls.result, agent)) == ([1, 2, 3, 4], "8 results")
            assert client(calls.document, "s", "tally") == {f"agent count {leg}": 1 for leg in LEGS}
            client(calls.reaches, runs["undone"], "cancelled")
    expected |= dict.fromkeys(["agent sign 3", "agent request 4", *undone], version)

    assert {what: made_by(what) for what in counts()} == {what: [version.name] for what, version in expected.items()}
    assert [what for what in ledger.order() if what.startswith("undo ")] == undone
    journal = site.raw.xrange(f"{PREFIX}journal:{opaque('s')}")
    assert journal[0][1][b"data"].startswith(b"!") == (content == "encrypted")
    assert site.problems(release, TODAY) == []


def test_both_workers_compete_for_a_mix_of_runs_until_the_old_one_drains(site, release):
    fleet, numbers, expected = Fleet(site, release, "--concurrency", 3), range(6), []
    for number in (0, 1):
        (holder, call), (other, _) = fleet.turn(number), fleet.turn(number + 1)
        first, second = f"holder {number}", f"held {number}"
        holding = call(calls.enqueue, "narrow", {"what": first, "gate": first}, {"queue": holder.name})
        call(calls.reaches, holding, "running")
        held = call(calls.enqueue, "narrow", {"what": second}, {"queue": other.name})
        call(calls.reaches, held, "waiting", "limit")
        ledger.open_gate(first)
        call(calls.result, held)
        assert made_by(f"enter {first}") + made_by(f"enter {second}") == [holder.name, other.name]
        expected += [f"{move} {what}" for what in (first, second) for move in ("enter", "leave")]

    runs = []
    for number in numbers:
        call, options = fleet.turn(number)[1], {"tenant": f"tenant {number % 3}"}
        flow = call(calls.enqueue, "legs", {"what": f"flow {number}"}, options)
        agent = call(calls.submit, "courier", f"agent {number}", options)
        runs.append((flow, agent, call(calls.enqueue, "narrow", {"what": str(number)}, options)))
        expected += [what for leg in LEGS for what in workflow_effects(f"flow {number}", leg)]
        expected += [*agent_effects(f"agent {number}"), f"enter {number}", f"leave {number}"]
    for leg in LEGS:
        for number, (flow, agent, _) in enumerate(runs):
            call = fleet.turn(number + leg)[1]
            assert call(calls.signal, flow, f"leg {leg}", leg)
            call(calls.approve, agent)
        if leg == 2:
            assert fleet.workers[release].stop().code == 0

    for call in fleet.clients.values():
        results = [[call(calls.result, run) for run in three] for three in runs]
        assert results == [[list(LEGS), "8 results", f"leave {number}"] for number in numbers]
    assert counts() == dict.fromkeys(expected, 1)
    moves = [what.split()[0] for what in ledger.order() if what.startswith(("enter", "leave"))]
    assert moves == ["enter", "leave"] * (len(moves) // 2), "the limit holds across the versions"
    assert site.problems(release, TODAY) == []


def crowd(site, call, size=300):
    run = call(calls.enqueue, "crowd", {"size": size})
    eventually(lambda: site.raw.llen(f"{PREFIX}listeners:{run}") == size)
    call(calls.reaches, run, "waiting")
    return run


def test_a_large_cancel_is_complete_though_the_only_worker_knows_no_backlog(site, release):
    call = site.caller(TODAY)
    site.worker(release, "relay:app")
    call(calls.cancel, crowd(site, call))
    assert site.raw.zcard(f"{PREFIX}active") == 0
    assert site.problems(release, TODAY) == []


def test_clients_of_both_versions_signal_the_children_of_a_large_tree(site, release):
    fleet = Fleet(site, release)
    run = crowd(site, fleet.clients[TODAY])
    for number in reversed(range(300)):
        fleet.turn(number // 7)[1](calls.signal, run, f"member {number}", "heard")
    assert fleet.clients[TODAY](calls.result, run) == 300
    assert site.problems(release, TODAY) == []


def test_workers_of_both_versions_take_from_a_long_mailbox(site, release):
    fleet, legs = Fleet(site, release, "--concurrency", 1), [["s5"], ["s29", "s3"], ["s0", "s20"], ["s28", "s4", "s21"]]
    run = fleet.clients[TODAY](calls.enqueue, "collect", {"legs": legs})
    for number in range(30):
        fleet.turn(number)[1](calls.signal, run, f"s{number}", f"s{number}")
    for leg in LEGS:
        version, call = fleet.turn(leg)
        with fleet.only(version):
            call(calls.signal, run, f"leg {leg}", None)
            assert eventually(lambda: made_by(f"collect {leg}")) == [version.name]  # noqa: B023
    assert call(calls.result, run) == [name for names in legs for name in names]
    assert site.problems(release, TODAY) == []


def test_workers_of_both_versions_take_turns_at_a_document(site, release):
    call = Fleet(site, release).clients[TODAY]
    assert call(calls.result, call(calls.submit, "courier", "many", {"session": "s"})) == "counted"
    assert call(calls.document, "s", "tally") == {"many": 200}
    assert site.problems(release, TODAY) == []


def test_the_release_leaves_a_task_that_only_the_new_app_has(site, release):
    call = site.caller(TODAY)
    site.worker(release, "relay:app")
    run = call(calls.enqueue, "novel")
    call(calls.reaches, run, "waiting", "a worker that can run it")
    call(calls.result, call(calls.enqueue, "book", {"what": "other"}))
    site.worker(TODAY, "relay:newer_app")
    assert call(calls.result, run) == "novel"
    assert (made_by("other"), made_by("novel")) == ([release.name], [TODAY.name])
    assert site.problems(release, TODAY) == []


@pytest.mark.parametrize("older", ["release", "today"])
def test_a_session_that_needs_a_newer_format_is_left_alone(site, release, older):
    older, other = (release, TODAY) if older == "release" else (TODAY, release)
    call, about, journal = site.caller(other), f"{PREFIX}about:{opaque('s')}", f"{PREFIX}journal:{opaque('s')}"
    run = call(calls.enqueue, "book", {"what": "newer"}, {"session": "s"})
    site.raw.hset(f"{PREFIX}meta", "newest", 99)
    site.raw.hset(about, "needs", 99)
    entries = site.raw.xrange(journal)
    worker = site.worker(older, "relay:app")
    call(calls.reaches, run, "waiting", "format 99")
    call(calls.result, call(calls.enqueue, "book", {"what": "other"}))
    assert (site.raw.xrange(journal), counts()) == (entries, {"other": 1})

    # No version reads format 99, so the mark is taken off to show that the step was kept whole.
    worker.stop()
    site.raw.hdel(f"{PREFIX}meta", "newest")
    site.raw.hdel(about, "needs")
    site.worker(other, "relay:app")
    call(calls.skip, 3600)
    assert (call(calls.result, run), made_by("newer")) == ("newer", [other.name])
    assert site.problems(release, TODAY) == []


@pytest.mark.parametrize("queued_by", ["release", "today"])
def test_a_stock_rq_worker_runs_the_job_that_the_other_version_queued(site, release, queued_by):
    producer, consumer = (release, TODAY) if queued_by == "release" else (TODAY, release)
    call = site.caller(producer)
    run = call(calls.enqueue, "book", {"what": "stock"})
    (job,) = site.raw.lrange("rq:queue:perdure.default", 0, -1)
    assert b'"perdure.consumers.stock.run"' in site.raw.hget(b"rq:job:" + job, "data")
    flags = ("--url", site.env["PERDURE_URL"], "-S", "json", "-w", "support.stock.PromptWorker", "--max-jobs", 1)
    stock = site.start(consumer, "rq", "worker", "perdure.default", *flags, PERDURE_APP="releases.relay:app")
    assert (stock.wait().code, made_by("stock")) == (0, [consumer.name]), stock.out + stock.err
    assert call(calls.result, run) == "stock"
    assert site.problems(release, TODAY) == []
