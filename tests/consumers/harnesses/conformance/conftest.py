import os

import pytest

from support.programs import ROOT

PROGRAMS = ROOT / ".venv-programs/node_modules/.bin"
FX = ROOT / ".venv-fx/out/bin"


@pytest.fixture(autouse=True)
def pinned_programs(clean_environment, request):
    """Never a copy that the machine happens to have."""
    missing = [name for name in ("claude", "codex", "opencode", "pi", "node") if not (PROGRAMS / name).exists()]
    assert not missing, "Run these tests with `make test-harnesses`."
    parameters = request.node.callspec.params.values() if hasattr(request.node, "callspec") else ()
    if ("fx" in parameters or request.path.name == "test_fx.py") and not (FX / "fx").exists():
        pytest.skip("fx is not built. Run `make test-harnesses FX_SOURCE=ARCHIVE`, with a source archive of it.")
    os.environ["PATH"] = os.pathsep.join([str(PROGRAMS), str(FX), os.environ["PATH"]])
