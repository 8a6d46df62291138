"""Helpers for testing agents. The pytest fixtures, named `perdure_*`, need no import."""

from perdure.ops.drill.assertion import drill
from perdure.ops.drill.report import DrillReport
from perdure.ops.testing.clock import Clock
from perdure.ops.testing.fake_model import fake_model
from perdure.ops.testing.harness import worker
from perdure.ops.testing.model_server import ScriptedModel
from perdure.ops.testing.remote_workspace import RemoteWorkspaceTests
from perdure.ops.testing.replay import replay
from perdure.ops.testing.script import Fault, Reply, Request

__all__ = [
    "Clock",
    "DrillReport",
    "Fault",
    "RemoteWorkspaceTests",
    "Reply",
    "Request",
    "ScriptedModel",
    "drill",
    "fake_model",
    "replay",
    "worker",
]
