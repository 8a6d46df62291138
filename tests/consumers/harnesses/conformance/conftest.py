import os

import pytest

from support.programs import ROOT

PROGRAMS = ROOT / ".venv-programs/node_modules/.bin"


@pytest.fixture(autouse=True)
def pinned_programs(clean_environment):
    """Never a copy that the machine happens to have."""
    missing = [name for name in ("claude", "codex", "opencode", "pi", "node") if not (PROGRAMS / name).exists()]
    assert not missing, "Run these tests with `make test-harnesses`."
    os.environ["PATH"] = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
