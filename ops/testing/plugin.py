"""pytest fixtures. pytest loads this in every project that has perdure, so it imports nothing until one is used."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from perdure.consumers.definitions.app import App
    from perdure.ops.admin.client import Admin
    from perdure.ops.testing.clock import Clock
    from perdure.ops.testing.model_server import ScriptedModel
    from perdure.producers.client import Client


@pytest.fixture
def perdure_url(monkeypatch: pytest.MonkeyPatch) -> str:
    """An empty store in memory, also set as PERDURE_URL, so that the app's own `Client()` finds it."""
    url = f"memory://{secrets.token_hex(8)}"
    monkeypatch.setenv("PERDURE_URL", url)
    return url


@pytest.fixture
def perdure_client(perdure_url: str) -> Iterator["Client"]:
    """A `Client` of the test's store."""
    from perdure.producers.client import Client

    with Client(perdure_url) as client:
        yield client


@pytest.fixture
def perdure_admin(perdure_url: str) -> Iterator["Admin"]:
    """An `Admin` of the test's store."""
    from perdure.ops.admin.client import Admin

    with Admin(perdure_url) as admin:
        yield admin


@pytest.fixture
def perdure_worker(perdure_url: str, perdure_client: "Client") -> Iterator[Callable[..., "Client"]]:
    """Call it with an `App` to run that until the test ends. It returns the client."""
    from perdure.ops.testing.harness import worker

    with ExitStack() as stack:

        def start(app: "App", **options: Any) -> "Client":
            stack.enter_context(worker(app, perdure_url, **options))
            return perdure_client

        yield start


@pytest.fixture
def perdure_clock(perdure_client: "Client") -> "Clock":
    """Its `skip(duration)` moves the store's timers forward."""
    from perdure.ops.testing.clock import Clock

    return Clock(perdure_client)


@pytest.fixture
def perdure_model(monkeypatch: pytest.MonkeyPatch) -> Iterator["ScriptedModel"]:
    """A `ScriptedModel` that OpenAI and Anthropic models are pointed at. Set its `script`."""
    from perdure.ops.testing.model_server import ScriptedModel

    with ScriptedModel() as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        yield model
