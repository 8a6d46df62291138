"""A short seeded run of `make chaos`, and proof that it can fail."""

import pytest
from chaos.faults import Fleet
from chaos.trial import Trial

pytestmark = pytest.mark.timeout(400)


def test_every_kind_of_fault_loses_nothing_and_doubles_nothing(site):
    outcome = Trial(site, seed=1, runs=600, faults=36).run()
    assert (outcome.violations, outcome.runs, outcome.faults.keys()) == ([], 600, set(Fleet.KINDS))
    assert min(outcome.events[kind] for kind in ("aborted", "uncertain")) > 0, "the faults met no work"


def test_without_the_fence_it_fails(site):
    outcome = Trial(site, seed=1, runs=400, faults=16, kinds=("freeze_worker", "skew_clock"), without="fence").run()
    site.damaged = [""]
    assert any("committed in the place of" in violation for violation in outcome.violations)
