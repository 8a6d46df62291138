import os
from collections import Counter
from pathlib import Path

from recordings import reading


def pytest_configure(config):
    config.addinivalue_line("markers", "whole_recordings: takes only the streams that end well")


def pytest_generate_tests(metafunc):
    folder = os.environ.get("RECORDINGS")
    assert folder, "Run `make test-recordings RECORDINGS=FOLDER`."
    recordings = reading.load(Path(folder))
    assert recordings, f"{folder} has no recordings"
    if metafunc.definition.get_closest_marker("whole_recordings"):
        recordings = [each for each in recordings if each.is_whole]
    metafunc.parametrize("recording", recordings, ids=lambda each: each.name)


def pytest_terminal_summary(terminalreporter):
    passed = terminalreporter.stats.get("passed", ())
    totals = sum((Counter(dict(report.user_properties)["counts"]) for report in passed), Counter())
    terminalreporter.line(", ".join(f"{name}: {count}" for name, count in sorted(totals.items())))
