"""Account for every effect and every signal of a store whose runs have all ended, from its journals."""

from collections import Counter

from perdure.producers.background import wait
from perdure.state.queries import runs as run_queries

NAME_BYTES = 32


class Audit:
    def __init__(self, site, catalog):
        self.site, self.undoable = site, {entry.handler for entry in catalog if entry.undo}
        self.accepted = set()
        """The payloads of the signals, which are distinct numbers."""
        self.given_back = set()
        """The run and the `received` entry of each wait that was withdrawn."""

    def check(self):
        """Returns how often each case of interest was met."""
        ids = [id.decode() for id in self.site.raw.zrange(self.site.key("runs"), 0, -1)]
        infos = {id: info for id in ids if not (info := self.site.client.run(id).info()).joined_id}
        journals = {id: wait(self._journal(id)) for id in infos}
        return self._check_effects(infos, journals) + self._check_signals(infos, journals)

    async def _journal(self, run):
        return [entry async for entry in run_queries.run_journal(self.site.client._service.pipelines.first, run)]

    def _check_effects(self, infos, journals):
        finished, undone, discards, compensating = {}, {}, 0, set()
        for run, entries in journals.items():
            handlers = {}
            if infos[run].status == "failed":
                compensating.add(run)
            for entry in entries:
                event = entry.event
                discards += event.type == "discarded"
                if event.type == "cancelled" and getattr(event, "compensate", False):
                    compensating.add(run)
                elif event.type == "intent":
                    handlers[event.step] = event.handler
                elif event.type == "marker" and event.undoes:
                    undone.setdefault(run, []).append(event.undoes)
                elif event.type == "marker" and event.ok and not event.reused and handlers[event.step] in self.undoable:
                    finished[f"{run}:{event.step}"] = entry.time

        def is_owed(run):
            return run is not None and (
                run in compensating or (not infos[run].detached and is_owed(infos[run].parent_id))
            )

        owed = {step for step in finished if is_owed(step.partition(":")[0])}
        standing = owed.difference(*undone.values())
        assert len(standing) <= discards, f"{standing} were not undone"
        for steps in undone.values():
            times = [finished[step] for step in steps]
            assert times == sorted(times, reverse=True), f"{steps} were undone out of order"
        return Counter(inherited=sum(not step.startswith(run) for run, steps in undone.items() for step in steps))

    def _check_signals(self, infos, journals):
        seen, deliveries = [], 0
        for run, entries in journals.items():
            running, unseen = set(), {}
            for entry in entries:
                event, step = entry.event, getattr(entry.event, "step", None)
                if event.type == "received":
                    deliveries += 1
                    tool = step.rpartition(".")[0]
                    if (run, entry.id) not in self.given_back:
                        (seen if tool in running else unseen.setdefault(tool, [])).append(entry.data)
                elif event.type == "intent":
                    running.add(step)
                    seen += unseen.pop(step, ())
                elif event.type in ("waiting", "aborted", "marker"):
                    running.discard(step)
                elif event.type == "ended":
                    unseen.clear()

        kept, for_next_run = [], 0
        for mailbox in self.site.raw.keys(self.site.key("signals", "*")):
            payloads = [int(item[NAME_BYTES:]) for item in self.site.raw.lrange(mailbox, 0, -1) if item[NAME_BYTES:]]
            assert payloads == sorted(payloads), f"{mailbox} is out of order"
            kept += payloads
            for_next_run += 0 if b":run_" in mailbox else len(payloads)
        assert len({*seen, *kept}) == len(seen) + len(kept), f"a signal was doubled: {seen}, {kept}"
        unreceived = sum(info.unreceived_signals for info in infos.values())
        missing = self.accepted - set(seen)
        assert len(missing) == unreceived + for_next_run, f"one of {missing} was lost in silence"
        return Counter({"received": len(seen), "given back": deliveries - len(seen), "unreceived": unreceived})
