"""What is done to the fleet. Each fault is a function of the trial and of its own seeded dice.

A fault that aims at a window places an order of its own, and traps it there. It raises `Missed` if another fault spoils
its aim, and is then tried again.
"""

import os
import random
import resource
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil

from chaos import books
from chaos.books import SETTLE, TIMEOUT, Line
from chaos.fleet import LEASE
from chaos.orders import FATES
from chaos.traps import Trap
from perdure.testing import Fault

KINDS = {}
_AIM_SECONDS = 20


class Missed(Exception):
    pass


def deal(kinds, seed):
    """From a shuffled deck, and then from the next."""
    dice = random.Random(seed)
    while True:
        yield from dice.sample(kinds, len(kinds))


def fault(function):
    KINDS[function.__name__] = function
    return function


def _worker(trial, dice):
    return dice.choice(list(trial.fleet.workers.values()))


def _line(trial, dice):
    return trial.fleet.clients_line if dice.random() < 0.25 else _worker(trial, dice).line


def _child(trial, dice):
    children = trial.wait(_worker(trial, dice).children)
    return children[int(dice.random() * len(children))]


def aim(trial, condition, order=None):
    """Wait for what the fault needs next."""
    trial.wait(lambda: condition() or (order and order.has_ended), _AIM_SECONDS)
    if not (value := condition()):
        raise Missed
    return value


def count(trial, harm, times=1):
    """A fault that did no harm proves nothing."""
    if times < 1:
        raise Missed
    trial.count(harm, times)


@contextmanager
def bait(trial, kind, point, **details):
    """An order with a trap set for it. It is not audited before the block ends."""
    order = trial.new_order(kind, **details)
    trap = Trap(point, order.number)
    order.left_alone.clear()
    trial.place(order)
    try:
        yield order, trap
    finally:
        trap.release()
        order.left_alone.set()


def _events(order, caught, *kinds):
    place = caught.run, caught.step
    return [each for each in order.journal() if each.event["type"] in kinds and (each.run, each.event["step"]) == place]


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def process_of(trial, caught):
    """Its id is looked for among the worker's own, since it may have ended and the id gone to another."""
    found = trial.fleet.workers[caught.worker].each_process(lambda process: None)
    if not (process := next((each for each in found if each.pid == caught.pid and _is_alive(each)), None)):
        raise Missed
    return process


# Processes.


@fault
def kill_process(trial, dice):
    _child(trial, dice).kill()


@fault
def kill_worker(trial, dice):
    _worker(trial, dice).restart(gracefully=False)


@fault
def stop_worker(trial, dice):
    _worker(trial, dice).restart()


@fault
def freeze_worker(trial, dice):
    with _worker(trial, dice).frozen():
        time.sleep(dice.uniform(2, 3) * LEASE)


@fault
def freeze_process(trial, dice):
    (child := _child(trial, dice)).suspend()
    time.sleep(dice.uniform(0, 3))
    child.resume()


@fault
def skew_clock(trial, dice):
    _worker(trial, dice).dials.skew = dice.uniform(-86400, 86400)


@fault
def limit_threads(trial, dice):
    """Its processes are drained, so that the new ones have no threads yet, and are given more calls than threads."""
    worker = _worker(trial, dice)
    with worker.steady(), ExitStack() as stack:
        worker.dials.most_threads, refused = 3, worker.dials.refused_threads
        stack.callback(setattr, worker.dials, "most_threads", 0)
        for child in worker.children():
            with suppress(psutil.NoSuchProcess):
                child.terminate()
        for _ in range(6):
            stack.enter_context(bait(trial, "pay", "do", queue=worker.name))
        aim(trial, lambda: worker.dials.refused_threads > refused)
        time.sleep(dice.uniform(0.2, 1))
        count(trial, "threads refused", worker.dials.refused_threads - refused)


@fault
def limit_files(trial, dice):
    """A worker's processes can open few files or sockets, or none. One has a call that is about to need a file."""
    spare = dice.choice((0, 0, 2, 5))

    def limit(process, soft=None):
        hard = process.rlimit(resource.RLIMIT_NOFILE)[1]
        process.rlimit(resource.RLIMIT_NOFILE, (soft or min(hard, 65536), hard))

    with bait(trial, "pay", "do") as (order, trap):
        caught = aim(trial, trap.caught, order)
        worker = trial.fleet.workers[caught.worker]
        with worker.steady(), ExitStack() as stack:
            process, refused = process_of(trial, caught), worker.dials.refused_files
            stack.callback(worker.each_process, limit)
            worker.each_process(lambda each: limit(each, each.num_fds() + spare))
            limit(process, _lowest_free_file(process))
            trap.release()
            for kind in ("pay", "wire", "clerk", "fulfil"):
                trial.place(trial.new_order(kind, queue=worker.name))
            time.sleep(dice.uniform(1, 2))
            count(trial, "files refused", worker.dials.refused_files - refused)


def _lowest_free_file(process):
    """The limit is on a new file's number, and not on how many are open."""
    try:
        used = set(map(int, os.listdir(f"/proc/{process.pid}/fd")))
    except OSError:
        raise Missed from None
    return min(set(range(len(used) + 1)) - used)


# Redis, and the lines to it.


@fault
def kill_redis(trial, dice):
    with trial.fleet.one_server(dice) as server:
        server.kill()
        time.sleep(dice.uniform(0, 1.5) * LEASE)
        server.start()


@fault
def fill_memory(trial, dice):
    with trial.fleet.one_server(dice) as server:
        server.raw.config_set("maxmemory", server.raw.info("memory")["used_memory"] // 2)
        time.sleep(dice.uniform(0.3, 1.3))
        server.raw.config_set("maxmemory", 0)


@fault
def fill_disk(trial, dice):
    """Redis can write to no file. If it syncs every write it then exits, and otherwise it refuses writes.

    No write gets half through, since Redis 7.0 then leaves a hole in a log that it has rewritten, and cannot load it.
    """
    exits = dice.random() < 0.5 or bool(trial.site.cluster)  # a node that cannot save its nodes.conf exits anyway

    def can_write():
        return server.raw.info("persistence")["aof_last_write_status"] == "ok"

    with trial.fleet.one_server(dice) as server:
        server.raw.config_set("appendfsync", "always" if exits else "everysec")
        process, unlimited = psutil.Process(server.process.pid), resource.getrlimit(resource.RLIMIT_FSIZE)
        try:
            process.rlimit(resource.RLIMIT_FSIZE, (0, unlimited[1]))
            aim(trial, lambda: server.process.poll() is not None if exits else not can_write())
            count(trial, "writes failed on a full disk")
            time.sleep(dice.uniform(0.2, 1))
        finally:
            if exits:
                server.restart()
            else:
                process.rlimit(resource.RLIMIT_FSIZE, unlimited)
                trial.wait(can_write)
                server.raw.config_set("appendfsync", "always")


@fault
def drop_replies(trial, dice):
    _line(trial, dice).verdicts += ["after"] * 3


@fault
def drop_requests(trial, dice):
    _line(trial, dice).verdicts += ["before"] * 3


@fault
def cut_connections(trial, dice):
    _line(trial, dice).cut_all()


# The model.


@fault
def break_streams(trial, dice):
    limited = Fault.status(429, retry_after=dice.uniform(0, 0.5))
    trial.fleet.model_faults += [Fault.cut(), Fault.truncate(), Fault.stall(), Fault.status(503), limited]


@fault
def rotate_key(trial, dice):
    """Every request gets a 401, until one has been refused to an agent that has an effect to lose."""
    with bait(trial, dice.choice(("clerk", "harness")), "do") as (order, trap):
        aim(trial, trap.caught, order)
        with trial.fleet.wrong_key:
            trap.release()
            aim(trial, lambda: order.was_held_up, order)
    count(trial, "runs parked by a wrong key")


# Deploys, each to one worker.


def _await_deploy(trial, orders):
    for order in orders:
        trial.place(order)
    trial.wait(lambda: all(order.is_waiting() or order.has_ended for order in orders))


@fault
def deploy(trial, dice):
    """Release 2 in the place of 1, or the other way. A waiting workflow keeps the side of the patch that it took."""
    worker = _worker(trial, dice)
    with worker.deploying:
        order = trial.new_order("fulfil", queue=worker.name, change="patch", has_gift=worker.release == 2)
        _await_deploy(trial, [order])
        worker.release = 3 - worker.release
        worker.restart()
        is_crossing = not order.has_ended
        order.deployed.set()
    count(trial, "runs that waited across a deploy", is_crossing)


@fault
def deploy_and_roll_back(trial, dice):
    """Code that fits no waiting workflow. Each must park, and go on after the rollback."""
    worker = _worker(trial, dice)
    with worker.deploying:
        details = {"queue": worker.name, "has_gift": worker.release == 2}
        orders = [trial.new_order("fulfil", change=change, **details) for change in ("wording", "sleep", "name")]
        orders.append(trial.new_order("fulfil", change="wording", is_accepted=True, **details))
        orders.append(trial.new_order("renew", queue=worker.name))
        _await_deploy(trial, orders)
        with trial.fleet.broken_code:
            worker.is_broken = True
            worker.restart()
            for order in orders:
                order.deployed.set()
            trial.wait(lambda: all(order.was_held_up or order.has_ended for order in orders))
            worker.is_broken = False
            worker.restart()
    for order in orders:
        if not order.was_held_up:
            trial.report(order.violation("not parked", "it ended under code that does not fit its journal"))
    count(trial, "runs parked by changed code", sum(order.was_held_up for order in orders))


# The windows that the defences are for.


def _kill_at(trial, dice, point):
    kind = dice.choice(("pay", "clerk", "harness", "fulfil", "offer", "trip", "trip"))
    with bait(trial, kind, f"{point}-{'undo' if kind == 'trip' else 'do'}") as (order, trap):
        aim(trial, trap.caught, order)
    count(trial, "deaths inside a call")


@fault
def kill_after_intent(trial, dice):
    _kill_at(trial, dice, "call")


@fault
def kill_after_effect(trial, dice):
    _kill_at(trial, dice, "acted")


@fault
def kill_after_marker(trial, dice):
    _kill_at(trial, dice, "stored")


@fault
def thaw_zombie(trial, dice):
    """A worker is frozen until its step has started again elsewhere. Its old attempt then reports first."""
    with bait(trial, dice.choice(("look_up", "clerk")), "look") as (order, first):
        zombie = aim(trial, first.caught, order)
        process = process_of(trial, zombie)

        def has_reported():
            return any(each.data == {"attempt": zombie.attempt} for each in _events(order, zombie, "late", "marker"))

        with ExitStack() as stack:
            stack.callback((second := Trap("look", order.number)).release)
            with trial.fleet.workers[zombie.worker].frozen():
                aim(trial, second.caught, order)
                first.release()
            aim(trial, lambda: not _is_alive(process) or has_reported())
            count(trial, "reports from zombies", has_reported())


@fault
def delay_request(trial, dice):
    """A process dies with its request on the way. That lands after the reconciler's first look, and within `settle`."""
    kind, verb, what = dice.choice((("pay", "do", "charge"), ("clerk", "do", "charge"), ("trip", "undo", "insurance")))
    details = {"fate": FATES[0]} if kind == "trip" else {}
    with bait(trial, kind, verb, **details) as (order, trap):
        caught, last_alive = aim(trial, trap.caught, order), books.now()
        process_of(trial, caught).kill()
        expires = min(last_alive, caught.since + TIMEOUT) + SETTLE - 0.01
        aim(trial, lambda: books.now() > expires or _events(order, caught, "not_done"), order)
        request = Line(verb, what, caught.key, caught.attempt)
        count(trial, "effects after a death", trial.insist(books.enter, order.number, request, expires))


@fault
def orphan_shell(trial, dice):
    """An attempt ends while its shell is about to pay. If the shell lives on, it pays after the call's next attempt."""
    ending = dice.choice(("process dies", "worker dies", "deadline passes"))
    with bait(trial, "wire", "shell") as (order, trap):
        caught = aim(trial, trap.caught, order)
        process = process_of(trial, caught)

        def shells():
            with suppress(psutil.ZombieProcess):
                return [each for each in process.children(recursive=True) if str(trap.file) in each.cmdline()]

        found = aim(trial, shells, order)
        books.write(order.number, Line("orphaned", key=caught.key, attempt=caught.attempt))
        if ending == "process dies":
            process.kill()
        elif ending == "worker dies":
            trial.fleet.workers[caught.worker].restart(gracefully=False)
        trial.wait(lambda: order.has_ended or not any(map(_is_alive, found)))
        trap.release()
        trial.wait(lambda: not any(map(_is_alive, found)))
    count(trial, "shells orphaned")


@fault
def lose_reply_to_report(trial, dice):
    with bait(trial, dice.choice(("pay", "clerk", "fulfil")), "do") as (order, trap):
        caught = aim(trial, trap.caught, order)
        with trial.fleet.workers[caught.worker].line.losing_reply_to(caught.run, '"outcome"') as is_lost:
            trap.release()
            aim(trial, is_lost, order)
    count(trial, "replies lost")


@fault
def lose_reply_to_signal(trial, dice):
    order = trial.new_order("tips")
    with trial.fleet.clients_line.losing_reply_to(f'tip-{dice.randrange(3)}-of-{order.number}"') as is_lost:
        trial.place(order)
        aim(trial, is_lost, order)
    count(trial, "replies lost")


@fault
def signal_at_end(trial, dice):
    """The signal comes after the run's last wait: just before its end is stored, or at the same time."""
    with bait(trial, "tips", "end") as (order, trap):
        aim(trial, trap.caught, order)
        if dice.random() < 0.5:
            trap.release()
            time.sleep(dice.uniform(0, 0.02))
        order.tip()
    count(trial, "signals at a run's end")
