"""Undoing and giving signals back take bounded scripts, and grow no faster than the tree."""

import json
import random

import pytest

from support.counting import counted, watched
from support.stage import Stage

MOST_COMMANDS = 2500


def undo_a_fan(stage, size):
    top = stage.start()
    children = stage.spawn(top, size)
    random.Random(1).shuffle(children)
    for number, child in enumerate(children):
        stage.charge(child, number)
    stage.handle(top).cancel(compensate=True)
    assert stage.undo_all() == list(reversed(range(size)))


def give_back(stage, size, runs):
    session = stage.site.client.session(str(size))
    top = stage.start(session=session.id)
    waiting = stage.spawn(top, runs) if runs > 1 else [top]
    for run in waiting:
        stage.listen(run, *map(str, range(size // runs)))
    for number in range(size + 1):
        session.signal("go", number)
    stage.handle(top).cancel()
    assert stage.handle(top).status() == "cancelled"
    assert stage.drain(stage.start(session=session.id)) == list(range(size + 1))


def give_back_from_one_tool(stage, size):
    give_back(stage, size, 1)


def give_back_from_children(stage, size):
    give_back(stage, size, size)


def offer_after_a_retry(stage, size):
    session = stage.site.client.session(str(size))
    top = stage.start(session=session.id)
    children = stage.spawn(top, size)
    for child in children:
        stage.listen(child)
    stage.fail(top)
    stage.catch_up()
    ahead = stage.start(session=session.id)
    stage.handle(top).retry()
    for child in children:
        stage.listen(child)
    for number in range(size - 1):
        session.signal("go", number)
    stage.finish(ahead)
    session.signal("go", size - 1)
    assert [stage.wait(child) for child in children] == list(range(size))


@pytest.mark.parametrize("work", [undo_a_fan, give_back_from_one_tool, give_back_from_children, offer_after_a_retry])
def test_scripts_are_bounded_and_the_cost_is_linear(site, work):
    site.raw.config_set("appendonly", "no")
    stage, cost = Stage(site), {}
    with watched(site) as seen:
        for size in (60, 240):
            with counted(site) as cost[size]:
                work(stage, size)
    assert seen.most_commands < MOST_COMMANDS, seen.longest
    assert cost[240][0] <= 5 * cost[60][0]


def test_a_very_long_list_of_effects_is_sorted_in_pieces(site):
    stage = Stage(site)
    top = stage.start()
    stage.charge(top, "card")
    listed = site.key("undo", top)
    effect, stamps = json.loads(site.raw.lpop(listed)), random.Random(1).sample(range(10**6), 20_000)
    site.raw.rpush(listed, *(json.dumps(effect | {"stamp": str(stamp)}) for stamp in stamps))
    with watched(site) as seen:
        stage.handle(top).cancel(compensate=True)
    assert seen.longest["ZRANGE"] + seen.longest["LRANGE"] < 15
    assert [int(json.loads(item)["stamp"]) for item in site.raw.lrange(listed, 0, -1)] == sorted(stamps)[:-1]
    assert (site.raw.ttl(listed), site.raw.keys(site.key("staged", "*"))) == (-1, [])
