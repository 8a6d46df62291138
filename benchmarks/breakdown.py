"""Where a step's time goes: by process, in Redis by script and command, and in Python by function."""

import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import psutil
from bench import cpu_seconds, report
from noop import STEPS
from side_by_side import AT_ONCE, IN_TURN, WORK, started

from perdure.state.redis import scripts
from releases import versions

ROUNDS, SHOWN = 10, 12
PY_SPY = shutil.which("py-spy", path=Path(sys.executable).parent)


def run_rounds(warm, at_once=AT_ONCE, rounds=ROUNDS):
    """Returns the steps, and their seconds."""
    return rounds * at_once * STEPS, sum(warm(at_once) for _ in range(rounds))


def syncs(warm):
    """Redis writes to its sockets, and to its file once before each sync."""
    writes = psutil.Process(warm.site.server.process.pid).io_counters().write_count
    return writes - warm.site.raw.info("stats")["total_writes_processed"]


def commands(raw):
    return {name.removeprefix("cmdstat_").upper(): each for name, each in raw.info("commandstats").items()}


def by_process(warm):
    (child,) = psutil.Process(warm.worker.pid).children()
    processes = {"worker": child, "client": psutil.Process(warm.client.pid)}
    everything = processes | {"Redis": psutil.Process(warm.site.server.process.pid)}
    before = {name: cpu_seconds(process) for name, process in everything.items()}
    steps, seconds = run_rounds(warm)
    report(f"time, {AT_ONCE} runs at once", f"{1e6 * seconds / steps:.0f} us")
    spent = {name: 1e6 * (cpu_seconds(process) - before[name]) / steps for name, process in everything.items()}
    for name, microseconds in spent.items():
        report(f"CPU of {name}", f"{microseconds:.0f} us")
    return [(name, process.pid, spent[name]) for name, process in processes.items()]


def by_command(warm):
    raw = warm.site.raw
    for what, load in (("one run at a time", (1, IN_TURN)), (f"{AT_ONCE} runs at once", ())):
        raw.config_resetstat()
        synced, written = syncs(warm), raw.info("persistence")["aof_current_size"]
        steps, seconds = run_rounds(warm, *load)
        synced, written = syncs(warm) - synced, raw.info("persistence")["aof_current_size"] - written
        calls = sum(each["calls"] for each in commands(raw).values())
        counts = f"{calls / steps:.1f} commands, {synced / steps:.2f} syncs, {written / steps / 1000:.1f} kB of AOF"
        report(what, f"{1e6 * seconds / steps:.0f} us, {counts}")
    for name, each in sorted(commands(raw).items(), key=lambda item: -item[1]["usec"])[:SHOWN]:
        report(f"  {name}, {each['calls'] / steps:.2f} calls", f"{each['usec'] / steps:.1f} us")


def by_script(warm):
    raw, spent = warm.site.raw, Counter()
    names = {scripts.loaded(name, True)[1]: name for name in scripts.STUBS}
    raw.config_set("slowlog-max-len", 100_000)
    raw.config_set("slowlog-log-slower-than", 15)  # less than any script takes, and more than most commands
    steps, _ = run_rounds(warm, rounds=3)
    for entry in raw.slowlog_get(-1):
        if entry["command"].startswith(b"EVALSHA"):
            spent[names[entry["command"].split()[1]]] += entry["duration"]
    raw.config_set("slowlog-log-slower-than", -1)
    for name, microseconds in spent.most_common(4):
        report(f"  the script {name}", f"{microseconds / steps:.1f} us")


@contextmanager
def sampled(pid, output):
    """Gives a counter, which afterwards has the samples in which each function was the innermost."""
    options = ["--pid", str(pid), "--output", output, "--format", "raw", "--rate", "500", "--function", "--gil"]
    with subprocess.Popen([PY_SPY, "record", "--nonblocking", *options], stdout=subprocess.PIPE) as spy:
        spy.stdout.readline()
        yield (samples := Counter())
        spy.send_signal(signal.SIGINT)
        spy.communicate()
    for line in output.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        samples[stack.rpartition(";")[2]] += int(count)


def by_function(warm, name, pid, microseconds):
    with sampled(pid, warm.site.folder / "samples") as samples:
        run_rounds(warm)
    for function, count in samples.most_common(SHOWN):
        report(f"  {name}: {function}"[:57], f"{microseconds * count / samples.total():.1f} us")


def main():
    for label in WORK:
        print(f"  {label}, for each step")
        with started(label, versions.TODAY) as warm:
            warm.site.raw.config_set("auto-aof-rewrite-percentage", 0)
            processes = by_process(warm)
            by_command(warm)
            by_script(warm)
            for each in processes:
                by_function(warm, *each)
