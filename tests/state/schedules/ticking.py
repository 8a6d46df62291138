"""An app to schedule, and a worker's part in firing, played by hand."""

import math
import os
import signal
from datetime import datetime

from perdure import App, Context, tool
from perdure.ops.testing import clock
from perdure.state.common import identifiers
from perdure.state.redis.link import Link
from perdure.state.redis.partitions import home_of
from perdure.state.redis.scripts import Call
from perdure.state.redis.store import Store
from perdure.state.schedules.firing import Firing
from support import ledger
from support.cluster import name_in

DAILY = "0 8 * * *"
NAME, SESSION, OTHER_SESSION = name_in(1, "digest-"), name_in(2), name_in(3)
"""On a cluster, each is in another partition."""
ID = identifiers.opaque(NAME)


@tool(replay="safe")
async def digest(ctx: Context, user: object = None):
    ledger.write("digest", user=user, principal=ctx.principal, **ctx.metadata)


app = App(tasks=[digest])

if fatal := os.environ.get("DIE_AFTER_SCRIPT"):
    finish = Link._finish

    def finish_and_die(link, call, partition, reply):
        answer = finish(link, call, partition, reply)
        if call.script == fatal:
            os.killpg(0, signal.SIGKILL)
        return answer

    Link._finish = finish_and_die


def go_to(site, time):
    clock.jump(site.client, datetime.fromisoformat(time).timestamp() - clock.jump(site.client, 0))


class Ticker:
    """Nothing runs what it fires. It starts an hour before the first daily tick of 2040."""

    def __init__(self, site):
        self.site, self.link = site, Link(Store(site.url))
        site.stack.callback(self.link.close)
        go_to(site, "2040-01-01T07:00Z")

    def fire_page(self, partition=None):
        partition = home_of(ID, len(self.link.store.partitions)) if partition is None else partition
        return Firing(self.link, partition, lambda _: False).run(math.inf)

    def fire(self):
        for partition in range(len(self.link.store.partitions)):
            while self.fire_page(partition) == 0:
                pass
        return self.ticks()

    def at(self, time):
        go_to(self.site, f"2040-01-{time}Z")
        return self.fire()

    def ticks(self):
        """Of the unfinished runs, each as its day and its time."""
        return sorted(run.metadata["tick"][8:16] for run in self.site.client.pending() if "tick" in run.metadata)

    def before(self, scripts, other):
        """Run `other` just before the last of these calls. Returns a list that then holds its result."""
        exchange, results = self.link._exchange, []
        awaited = [self.link.store.scripts[0].command([Call(f"schedules.{name}", None, [])])[1] for name in scripts]

        def overtaken(node, commands):
            if commands[0][1] == awaited[0] and awaited.pop(0) and not awaited:
                self.link._exchange = exchange
                results.append(other())
            return exchange(node, commands)

        self.link._exchange = overtaken
        return results

    def resend_everything(self):
        exchange = self.link._exchange
        self.link._exchange = lambda node, commands: exchange(node, commands) and exchange(node, commands)
