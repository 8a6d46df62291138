"""priority= within a queue."""

from collections import Counter

import pytest

from perdure import InvalidInput
from perdure.state.model.outcomes import Commit, NewStep
from support.stage import Stage


class Line(Stage):
    def __init__(self, site):
        super().__init__(site)
        self.names = {}

    def add(self, name, count=1, **options):
        self.names |= {self.start(**options): name for _ in range(count)}

    def take(self, count):
        taken = []
        for _ in range(count):
            (lease,) = self.drive.claim(limit=1)
            self.drive.settle(lease, Commit.of(None))
            taken.append(self.names[lease.run])
        return "".join(taken)

    def is_empty(self):
        left = [
            key
            for key in self.site.raw.keys("*")
            if any(kind in key for kind in (b"urgent:", b"borrowed:", b"window:"))
        ]
        return not left


def test_higher_goes_first_and_the_rest_keep_every_fourth_turn(site):
    line = Line(site)
    line.add("0", 3), line.add("1", 2, priority=1), line.add("a", priority=9), line.add("b", 5, priority=9)
    assert line.take(11) == "abb0bbb0110"
    assert (line.drive.claim(), line.is_empty()) == ([], True)


def test_a_steady_stream_of_urgent_runs_starves_nothing(site):
    line = Line(site)
    line.add("0", 2), line.add("1", priority=1)
    assert "".join(line.add("9", priority=9) or line.take(1) for _ in range(10)).replace("9", "")[:2] == "00"


def test_a_tenant_gets_its_turns_sooner_and_no_more_of_them(site):
    line = Line(site)
    line.add("b", 40, tenant="b"), line.add("a", 40, tenant="a", priority=9)
    order = line.take(48)
    assert order.startswith("aaabaaab")
    assert abs(Counter(order)["a"] - 24) <= 4
    line.take(32)
    assert (line.drive.claim(), line.is_empty()) == ([], True)


def test_an_urgent_run_passes_its_own_tenants_line(site):
    line = Line(site)
    line.add("0", 20, tenant="a"), line.add("9", tenant="a", priority=9)
    assert line.take(3) == "090"


def test_children_inherit_it_a_chain_gives_way_and_a_cancelled_run_leaves_nothing(site):
    line = Line(site)
    plain = line.enter(line.start())
    (child,) = line.spawn(line.start(priority=5))
    for options in ({}, *[{"tenant": "a"}] * 9):
        line.add("gone", priority=9, **options)
    for run in reversed(line.names):
        line.handle(run).cancel()
    commit = Commit(b"1", next=NewStep("2", "task:flow", "default"))
    assert line.drive.run(line.drive.settle_call(plain, commit, chain=["default"])).successor is None
    assert ([lease.run for lease in line.drive.claim()], line.is_empty()) == ([child, plain.run], True)


@pytest.mark.parametrize("priority", [-1, 101, 1.5, True, "1"])
def test_a_priority_out_of_range_is_refused(memory, priority):
    with pytest.raises(InvalidInput, match="whole number from 0"):
        memory.client.enqueue("t", priority=priority)
