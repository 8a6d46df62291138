"""Count what a real Redis does: in all, and in each run of a script."""

import threading
from collections import Counter
from contextlib import contextmanager

import redis

from perdure.state.redis import scripts
from support import eventually


def commands(site):
    """All that the server has run, within scripts too, but for those that tests poll with."""
    stats = site.raw.info("commandstats")
    return sum(each["calls"] for name, each in stats.items() if name not in ("cmdstat_zlexcount", "cmdstat_hvals"))


@contextmanager
def counted(site):
    """Gives a list, which afterwards holds the number of commands."""
    count, before = [], commands(site)
    yield count
    count.append(commands(site) - before)


class Scripts:
    def __init__(self):
        self.longest = Counter()
        """The commands of the longest run of a script."""
        self.calls = Counter()
        """By command."""
        self.runs = []
        """Each run of a script that the server had cached: its name, and its commands."""

    @property
    def most_commands(self):
        return self.longest.total()


@contextmanager
def watched(site):
    """MONITOR shows each script, and then the commands that it ran."""
    site.needs_one_server()
    seen, end, ended = Scripts(), "ECHO the-end", threading.Event()

    def watch(monitor):
        current, names = Counter(), {scripts.loaded(name, True)[1].decode(): name for name in scripts.STUBS}
        while not ended.is_set():
            line = monitor.next_command()
            name = line["command"].partition(" ")[0].upper()
            seen.calls[name] += 1
            if line["client_type"] == "lua":
                current[name] += 1
                continue
            seen.longest, current = max(seen.longest, current, key=Counter.total), Counter()
            if name == "EVALSHA":
                seen.runs.append((names.get(line["command"].split(" ", 2)[1]), current))
            if line["command"] == end:
                ended.set()

    with redis.Redis.from_url(site.url, protocol=2, encoding_errors="replace") as own, own.monitor() as monitor:
        threading.Thread(target=watch, args=[monitor], daemon=True).start()
        yield seen
        site.raw.execute_command(end)
        eventually(ended.is_set, "MONITOR to catch up")
