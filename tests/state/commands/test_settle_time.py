"""From when a reconciler's "not done" is believed."""

import pytest

from perdure.state.commands.maintenance import CatalogEntry
from perdure.state.model.outcomes import NoTrace
from support.driver import Driver


@pytest.mark.parametrize(("settle", "believed"), [(30, [False, True]), (0, [True])])
def test_a_death_counts_from_when_it_was_seen_and_not_from_the_claim_before(both, settle, believed):
    drive = Driver(both, [CatalogEntry("task:pay", "never", "hold", 500, "default", reconcile=True)])
    run = both.client.enqueue("pay")
    drive.claim()
    drive.crash("lost")
    (check,) = drive.claim()
    both.skip_time(100)  # The reconciler's process stands still, and the zombie acts and dies at the end of this.
    drive.settle(check, NoTrace(settle, True, 1000))
    for _ in believed[1:]:
        assert drive.claim() == []
        both.skip_time(30)
        (check,) = drive.claim()
        drive.settle(check, NoTrace(settle, True, 1000))
    assert [event.details["believed"] for event in both.events(run, "not_done")] == believed
