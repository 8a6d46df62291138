"""What decides how far a cluster scales: the cost of a step, its spread over the nodes, and what is not spread."""

import asyncio
import os
import random
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import mean, median

import psutil
from bench import report
from noop import RESULT, STEPS
from side_by_side import AT_ONCE, INNER, JOBS, LOOP, started

from perdure import AsyncClient
from releases import versions
from support import eventually
from support.cluster import Cluster, name_in
from support.server import RedisServer
from support.site import fresh_site

ROUNDS, IDLE_SECONDS, SESSIONS = 21, 30, 10_000
SHAPES = {
    "1 primary, 1 partition": (1, 1),
    "1 primary": (1, 16),
    "3 primaries": (3, 16),
    "6 primaries": (6, 16),
    "6 primaries, 64 partitions": (6, 64),
}


def cluster_of(primaries, partitions):
    return partial(Cluster, primaries=primaries, replicas=0, partitions=partitions)


def servers_of(site):
    return site.cluster.nodes if site.cluster else [site.server]


def scripts_run(site):
    return sum(each.raw.info("commandstats")["cmdstat_evalsha"]["calls"] for each in servers_of(site))


def cpu_by_server(site):
    return [sum(map(server.raw.info("cpu").get, ("used_cpu_sys", "used_cpu_user"))) for server in servers_of(site)]


def spent(site, work):
    before = cpu_by_server(site)
    work()
    return [after - first for after, first in zip(cpu_by_server(site), before, strict=True)]


def steps(label):
    """All shapes stay warm and take turns, since the machine's speed swings."""
    with ExitStack() as stack:
        makers = {"single": RedisServer} | {name: cluster_of(*shape) for name, shape in SHAPES.items()}
        warm = {name: stack.enter_context(started(label, versions.TODAY, make)) for name, make in makers.items()}
        rounds, scripts = [], dict.fromkeys(warm, 0)
        for number in range(ROUNDS):
            rounds.append({})
            for name in random.Random(number).sample(list(warm), len(warm)):
                site, before = warm[name].site, scripts_run(warm[name].site)
                rounds[-1][name] = spent(site, partial(warm[name], 2 * AT_ONCE))
                scripts[name] += (scripts_run(site) - before) / (ROUNDS * 2 * AT_ONCE * STEPS)
    single = median(sum(each["single"]) for each in rounds) / (2 * AT_ONCE * STEPS)
    report(f"{label}: a single server", f"{1e6 * single:.0f} us, {scripts['single']:.2f} scripts")
    for name, (primaries, _) in SHAPES.items():
        ratio = median(sum(each[name]) / sum(each["single"]) for each in rounds)
        report(f"  {name} ({scripts[name]:.2f} scripts), to that", f"{ratio:.2f}x", "1.15x", ratio <= 1.15)
        if primaries > 1:
            by_node = [sum(node) for node in zip(*(each[name] for each in rounds), strict=True)]
            busiest = max(by_node) / mean(by_node)
            report("    its busiest node, to the mean", f"{busiest:.2f}x", "1.25x", busiest <= 1.25)


def idle():
    with fresh_site(cluster_of(6, 64)) as site:
        alone = spent(site, partial(time.sleep, IDLE_SECONDS / 3))
        supervisor = psutil.Process(site.start("worker", "noop:app").wait_for_log("is ready").pid)
        time.sleep(5)

        def own():
            processes = (supervisor, *supervisor.children())
            tasks = (
                f"/proc/{each.pid}/task/{task}" for each in processes for task in os.listdir(f"/proc/{each.pid}/task")
            )
            return sum(int(Path(task, "schedstat").read_text().split()[0]) for task in tasks) / 1e9

        before = own()
        redis = sum(spent(site, partial(time.sleep, IDLE_SECONDS))) - 3 * sum(alone)
        share = (own() - before) / IDLE_SECONDS
    report("an idle worker with 64 partitions, of one core", f"{share:.2%}", "1%", share < 0.01)
    report("  Redis's CPU for it, on all nodes together", f"{redis / IDLE_SECONDS:.2%}")


def crossing():
    """The first partition has a node of its own, and none of the runs."""
    with fresh_site(cluster_of(2, 16)) as site:
        lender, rest = site.cluster.nodes
        for partition in site.cluster.partitions_of(lender)[1:]:
            site.cluster.move(partition, rest)
        site.start("worker", "noop:app").wait_for_log("is ready")
        names = [name_in(1 + number % 15, f"{number}-") for number in range(2000)]
        for what, task, has_key in (
            ("a task", "step", False),
            ("with a key and a session", "step", True),
            ("under a limit", "limited", False),
        ):

            async def run_all(task=task, has_key=has_key):
                async with AsyncClient(site.url) as client:

                    async def run(name):
                        return await (
                            await client.enqueue(task, session=name, key=name + "!" if has_key else None)
                        ).result()

                    for first in range(0, len(names), AT_ONCE):
                        assert set(await asyncio.gather(*map(run, names[first : first + AT_ONCE]))) == {RESULT}

            first, others = (1e6 * each / len(names) for each in spent(site, lambda: asyncio.run(run_all())))
            report(f"{what}: CPU in the first partition, and in the others", f"{first:.0f} us, {others:.0f} us")


def move():
    with started(INNER, versions.TODAY) as warm, cluster_of(3, 16)(warm.site.folder / "cluster") as target:
        for _ in range(SESSIONS // AT_ONCE):
            warm(AT_ONCE)
        warm.worker.terminate()
        eventually(lambda: not warm.site.admin.status().workers)
        size, began = warm.site.raw.info("memory")["used_memory"], time.perf_counter()
        moved = warm.site.admin.move(target.url)
        seconds, warm.site.is_unchecked = time.perf_counter() - began, True
    report(
        "a move of finished runs of 10 steps, in a second",
        f"{moved.runs / seconds:,.0f}, {size / seconds / 1e6:.0f} MB",
    )


def main():
    for label in (JOBS, INNER, LOOP):
        steps(label)
    idle()
    crossing()
    move()
