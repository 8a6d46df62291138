import json
import os
import subprocess
from types import SimpleNamespace

import pytest

from support import eventually
from support.programs import ROOT
from support.server import die_with_parent

PROGRAM = ROOT / ".venv-chat/front_ends.js"


class Page:
    """One real client in Node. Its methods are those in front_ends.ts."""

    def __init__(self, node, **settings):
        self._node, self._number = node, None
        self._number = self.open(settings)

    def __getattr__(self, method):
        def call(*arguments):
            print(json.dumps([self._number, method, *arguments]), file=self._node.stdin, flush=True)
            reply = json.loads(self._node.stdout.readline())
            assert reply["faults"] == []
            return self if reply["value"] is None else reply["value"]

        return call

    def until(self, condition):
        try:
            return eventually(lambda: condition(view := self._view()) and view)
        except AssertionError as error:
            raise AssertionError(f"{error}\nThe page shows {self._view()}") from None

    def settled(self):
        return self.until(lambda view: not view.busy)

    def _view(self):
        view = SimpleNamespace(**self.view())
        view.texts = [text for _, text in view.said]
        return view


@pytest.fixture(scope="session")
def node():
    assert PROGRAM.exists(), "Run `make test-stack`, which installs the clients."
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        ["node", PROGRAM], env={"PATH": os.environ["PATH"]}, preexec_fn=die_with_parent, **pipes
    ) as it:
        yield it
        it.kill()


@pytest.fixture(params=["chat", "ag-ui"])
def protocol(request):
    return request.param


@pytest.fixture
def open_page(node, protocol):
    def open_page(api, id="c", *, agent="helper", token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return Page(node, protocol=protocol, url=f"{api.url}/v1/{protocol}/{agent}", id=id, headers=headers)

    return open_page
