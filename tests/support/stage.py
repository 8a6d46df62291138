"""Play trees of runs by hand, so that a test decides the order of every transition."""

from perdure.state import commands
from perdure.state.commands.maintenance import CatalogEntry
from perdure.state.commands.nested import Children, Operation
from perdure.state.common import codec, identifiers
from perdure.state.model.outcomes import Commit, Fail, NewStep, Suspend
from support.driver import Driver

CATALOG = [
    CatalogEntry("task:flow", "safe", "hold", 600, "default"),
    CatalogEntry("task:charge", "never", "hold", 600, "default", undo="undo:charge"),
    CatalogEntry("undo:charge", "safe", "hold", 600),
]


class Stage:
    """Every run is a `flow`, and has one step at a time. Runs are named by their ids."""

    def __init__(self, site):
        self.site, self.drive = site, Driver(site, CATALOG)
        self._claimed, self._held, self._waits = {}, {}, {}

    def start(self, **options):
        return self.site.client.enqueue("flow", **options).id

    def handle(self, run):
        return self.site.client.run(run)

    def catch_up(self):
        while self.drive.run(commands.maintenance.catch_up()):
            pass

    def enter(self, run):
        """The lease of the run's step. It is claimed if it has none, and so are all other queued steps."""
        if run not in self._held:
            self.claim_all()
            self._held[run] = self._claimed.pop(run)
        return self._held[run]

    def hold(self, lease):
        self._held[lease.run] = lease

    def claim_all(self):
        self.catch_up()
        while (claimed := self.drive.run(self.drive.claim_call(limit=50))).leases or claimed.ask_again_in == 0:
            self._claimed |= {lease.run: lease for lease in claimed.leases}
        return self._claimed

    def report(self, run, outcome):
        lease = self.enter(run)
        del self._held[run]
        self._waits.pop(run, None)
        return self.drive.settle(lease, outcome)

    def finish(self, run):
        self.report(run, Commit.of(None))

    def fail(self, run, *culprits):
        self.report(run, Fail("failed", "no", culprits=culprits))

    def suspend(self, run):
        self.report(run, Suspend(tuple(self._waits.get(run, ())), "its operations"))

    def next_step(self, run, handler="task:flow"):
        """Complete the run's step. Its tool returns, and so drops its children."""
        following = NewStep(str(int(self.enter(run).step) + 1), handler, "default")
        self.report(run, Commit(b"1", next=following))

    def begin_charge(self, run):
        self.next_step(run, "task:charge")
        return self.enter(run)

    def end_charge(self, run, what):
        following = NewStep(str(int(self.enter(run).step) + 1), "task:flow", "default")
        self.report(run, Commit(codec.to_json(what), next=following))

    def charge(self, run, what):
        self.begin_charge(run)
        self.end_charge(run, what)

    def operation(self, run, name, kind="signal"):
        operation = Operation.named(self.enter(run), name, kind, None)
        self._waits.setdefault(run, []).append(operation.id)
        return operation

    def spawn(self, run, count=1, name="children"):
        operation, offset = self.operation(run, name, "children"), 0
        wanted = Children("task:flow", [{}] * count, count, {})
        while (progress := self.drive.run(commands.nested.children(operation, wanted, offset))).state == "more":
            offset = progress.offset
        return [identifiers.child_run_id(run, operation.id, index) for index in range(count)]

    def wait(self, run, label="wait", name="go", timeout=None):
        """The signal's payload, or else 'wait' or 'due'."""
        progress = self.drive.run(commands.nested.wait(self.operation(run, label), signal=name, delay=timeout))
        return progress.result() if progress.state == "done" else progress.state

    def listen(self, run, *labels, **options):
        for label in labels or ["wait"]:
            assert self.wait(run, label, **options) == "wait"
        self.suspend(run)

    def rest(self, *runs):
        """A failure, unlike a cancellation, lets running steps finish."""
        for run in runs:
            self.listen(run, "rest", name="never sent")

    def drain(self, run, name="go"):
        """The payloads of all the signals of this name that the run's waits can take."""
        payloads = []
        while (payload := self.wait(run, f"drain {len(payloads)}", name, timeout=0)) != "due":
            payloads.append(payload)
        return payloads

    def undo_all(self):
        """Complete compensations until none is left. Returns the results that they took back."""
        undone = []
        while leases := [lease for lease in self.claim_all().values() if "undoes" in lease.record]:
            (lease,) = leases
            undone.append(codec.decode(self._claimed.pop(lease.run).granted.given))
            self.drive.settle(lease, Commit.of(None))
        return undone
