"""What is done to a cluster, beside all that is done to a single server."""

import time
from contextlib import contextmanager

from chaos import faults
from chaos.fleet import LEASE
from perdure.state.redis.partitions import slot_of

KINDS = dict(faults.KINDS)
_NODE_TIMEOUT = 2


def fault(function):
    KINDS[function.__name__] = function
    return function


def _partition(cluster, dice):
    """Often the first, which lends the limits."""
    return dice.choice((0, *[dice.randrange(cluster.partitions)] * 3))


@fault
def move_slot(trial, dice):
    """It stays half moved for a while, at times for longer than a lease."""
    cluster = trial.site.cluster
    with trial.fleet.one_server(dice):
        partition = _partition(cluster, dice)
        target = dice.choice([node for node in cluster.primaries if node is not cluster.owner(partition)])
        move = cluster.begin_move(slot_of(partition), target)
        moved = cluster.move_keys(move, dice.randrange(1, 100))
        time.sleep(dice.uniform(0, 2) * LEASE)
        cluster.finish_move(move)
    faults.count(trial, "slots left half moved", bool(moved))


@fault
def add_or_remove_node(trial, dice):
    cluster = trial.site.cluster
    with trial.fleet.one_server(dice):
        if added := [node for node in cluster.primaries if cluster.slots_of(node) <= cluster.partitions]:
            cluster.remove(added[0])
        else:
            node = cluster.add_primary()
            for partition in dice.sample(range(cluster.partitions), 4):
                cluster.move(partition, node)
    trial.count("nodes removed" if added else "nodes added", 1)


@contextmanager
def _failover(trial, dice):
    """Gives a primary and its replica."""
    cluster = trial.site.cluster
    with trial.fleet.one_server(dice) as primary:
        if not cluster.partitions_of(primary):
            raise faults.Missed
        replica = cluster.replica_of(primary)
        cluster.set_timeout(_NODE_TIMEOUT)
        yield primary, replica
        cluster.set_timeout(60)
    trial.count("failovers", 1)


@fault
def kill_primary(trial, dice):
    with _failover(trial, dice) as (primary, replica):
        primary.kill()
        trial.site.cluster.wait_for_takeover(replica)
        primary.start()


@fault
def freeze_primary(trial, dice):
    """It wakes with requests in its sockets, and takes itself for the primary still."""
    with _failover(trial, dice) as (primary, replica):
        primary.freeze()
        trial.site.cluster.wait_for_takeover(replica)
        primary.thaw()


@fault
def hand_over(trial, dice):
    """As for an upgrade. Redis gives up on it after five seconds."""
    with _failover(trial, dice) as (_, replica):
        while not replica.is_primary:
            replica.ask("FAILOVER")
            trial.wait(lambda: replica.is_primary, 6)


@fault
def race_for_key(trial, dice):
    """Runs in several partitions want one business key, and the process that wins it dies."""
    with faults.bait(trial, "contested", "do") as (order, trap):
        faults.process_of(trial, faults.aim(trial, trap.caught, order)).kill()
    faults.count(trial, "deaths with a contested business key")
