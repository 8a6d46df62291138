"""A harness's edits of a document are stored once, wherever its worker dies."""

import pytest

from apps import scribes
from support import ledger


@pytest.mark.timeout(400)
@pytest.mark.parametrize(("name", "lines"), [("custom", scribes.LINES), ("pydantic", [*scribes.LINES[3:8], "end"])])
def test_a_kill_before_and_after_each_commit_loses_no_edit_and_repeats_none(site, name, lines):
    site.worker("--processes", 1, app="scribes", KILLING="1")
    run = site.client.submit(name, "Go.", session="s")
    run.signal("go")
    run.result(300)
    assert site.client.session("s").doc("log") == {"lines": lines}
    killed = {tuple(each["at"]) for each in ledger.entries("killed")}
    assert {(step, point) for step in ("1.r1", "1.r1c1", "1.r1c2", "1") for point in ("acted", "stored")} <= killed
