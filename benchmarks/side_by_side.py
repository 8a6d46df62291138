"""perdure, its latest release and its peers on the same work, in turns."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

import bare
import chart
from bench import report
from noop import RESULT, STEPS
from rq import Queue, Worker
from rq.serializers import JSONSerializer

from releases import versions
from support import eventually, programs
from support.programs import ROOT
from support.server import RedisServer
from support.site import Site, fresh_site

WARM_UP, AT_ONCE, IN_TURN, ROUNDS, PAIRS = 20, 200, 30, 5, 6
PEERS = ("restate", "pi", "dbos", "temporal")
JOBS, INNER, LOOP = "perdure, each step a job", "perdure, ctx.step", "perdure, agent loop"
WORK = {JOBS: ("noop:app", "jobs"), INNER: ("noop:app", "nested_steps"), LOOP: ("loop:app", "agent_loop")}
BARE = "bare prototype"
RELEASE = versions.RELEASES[-1]


class Warm(NamedTuple):
    site: Site
    worker: subprocess.Popen
    client: subprocess.Popen

    def __call__(self, count):
        """The seconds that so many runs take at once."""
        print(count, file=self.client.stdin)
        return float(self.client.stdout.readline())


@contextmanager
def started(label, version, make=RedisServer):
    """A warm server, worker and client of one version."""
    app, name = WORK[label]
    path = os.pathsep.join(str(folder) for folder in (version.folder, ROOT / "benchmarks") if folder)
    with fresh_site(make) as site:
        env, log = {**os.environ, "PYTHONPATH": path, "PERDURE_URL": site.url}, site.folder / "worker.log"
        worker = programs.start(site.stack, [sys.executable, "-m", "perdure", "worker", app], log, env=env)
        eventually(lambda: "is ready" in log.read_text())
        command, pipe = [sys.executable, ROOT / "benchmarks/own.py", name, site.url], subprocess.PIPE
        with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True, bufsize=1) as client:
            timed = Warm(site, worker, client)
            timed(WARM_UP)
            yield timed
        assert site.is_unchecked or site.admin.status().pending == 0


def ours(label):
    with started(label, versions.TODAY) as timed:
        return _figures(label, timed(AT_ONCE), [timed(1) for _ in range(IN_TURN)])


def limit():
    with fresh_site() as site, bare.timer(site.server.port) as timed:
        timed(WARM_UP)
        return _figures(BARE, timed(AT_ONCE), [timed(1) for _ in range(IN_TURN)])


def against_the_release(label):
    """The machine's speed swings by more than two versions differ, so they take many short turns. Processes of one
    version differ by a few percent too, so each round starts new ones."""
    ratios = {"throughput": [], "latency": []}
    for number in range(ROUNDS):
        order = (versions.TODAY, RELEASE)[:: (-1) ** number]
        with started(label, order[0]) as first, started(label, order[1]) as second:
            today, release = (first, second)[:: (-1) ** number]
            for what, count, pairs in (("throughput", AT_ONCE, PAIRS), ("latency", 1, PAIRS * IN_TURN // 3)):
                times = [{each: each(count) for each in (today, release)[:: (-1) ** n]} for n in range(pairs)]
                ratios[what] += [each[today] / each[release] for each in times]
    for what, found in ratios.items():
        low, slower, high = quantiles(found)
        name = f"{label.removeprefix('perdure, ')} to {RELEASE.name}, {what}"
        ratio, low, high = (slower, low, high) if what == "latency" else (1 / slower, 1 / high, 1 / low)
        report(f"{name} ({low:.2f} to {high:.2f})", f"{ratio:.2f}x", "1x", slower <= 1)


def stock_rq():
    """One worker takes jobs in order, so RQ keeps each run in order without paying for dependencies."""

    def timed(count):
        started = time.perf_counter()
        *_, last = queue.enqueue_many([Queue.prepare_data("noop.plain") for _ in range(count * STEPS)])
        assert last.latest_result(timeout=600).return_value == RESULT
        return time.perf_counter() - started

    with fresh_site() as site:
        flags = ["--url", site.url, "-S", "json", "-w", "rq.SimpleWorker", "--quiet"]
        programs.start(site.stack, [Path(sys.executable).with_name("rq"), "worker", *flags], site.folder / "rq.log")
        queue = Queue(connection=site.raw, serializer=JSONSerializer)
        eventually(lambda: Worker.count(site.raw))
        timed(WARM_UP)
        return _figures("stock RQ SimpleWorker", timed(AT_ONCE), [timed(1) for _ in range(IN_TURN)])


def peer(name):
    command = [ROOT / ".venv-peers/bin/python", ROOT / "benchmarks/peers/measure.py", name]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(f"  {name} could not be measured: {done.stderr.strip()[-300:]}")
    return None if done.returncode else json.loads(done.stdout)


def _figures(label, at_once, in_turn):
    return {
        "label": label,
        "steps_per_second": AT_ONCE * STEPS / at_once,
        "ms_per_step": 1000 * median(in_turn) / STEPS,
    }


def main():
    versions.install(RELEASE)
    rounds = []
    for number in range(ROUNDS):
        measured = list(map(ours, WORK))
        # Temporal's development server takes a minute for a round.
        measured += [limit(), stock_rq(), *(peer(name) for name in PEERS if name != "temporal" or number == 0)]
        rounds.append({each["label"]: each for each in measured if each})
    labels = list(dict.fromkeys(label for each in rounds for label in each))

    def middle(label, figure):
        return median(each[label][figure] for each in rounds if label in each)

    rows = [(label, middle(label, "steps_per_second"), middle(label, "ms_per_step")) for label in labels]
    for label, rate, latency in rows:
        report(label, f"{rate:,.0f} steps/s, {latency:.2f} ms")
    for what, own, other, figure, target in (
        ("ctx.step to Restate, throughput", INNER, "Restate", "steps_per_second", 4),
        ("ctx.step to Restate, latency", INNER, "Restate", "ms_per_step", 0.5),
        ("ctx.step to the bare prototype, throughput", INNER, BARE, "steps_per_second", None),
        ("ctx.step to the bare prototype, latency", INNER, BARE, "ms_per_step", None),
        ("jobs to Restate, throughput", JOBS, "Restate", "steps_per_second", 2),
        ("jobs to Restate, latency", JOBS, "Restate", "ms_per_step", None),
        ("jobs to stock RQ, throughput", JOBS, "stock RQ", "steps_per_second", None),
        ("agent loop to Pi Durable, throughput", LOOP, "Pi", "steps_per_second", 8),
    ):
        for theirs in (label for label in labels if label.startswith(other)):
            ratio = middle(own, figure) / middle(theirs, figure)
            single = sorted(each[own][figure] / each[theirs][figure] for each in rounds if theirs in each)
            met = target and (ratio <= target if figure == "ms_per_step" else ratio >= target)
            name = f"{what} (rounds {single[0]:.2f} to {single[-1]:.2f})"
            report(name, f"{ratio:.2f}x", target and f"{target}x", met)
    for label in WORK:
        against_the_release(label)
    # The prototype's bar would dwarf all others.
    chart.draw([row for row in rows if row[0] != BARE], ROOT / "build/peers.svg")
    print("  The chart is in build/peers.svg. Copy it to docs/ when you update the table.")
