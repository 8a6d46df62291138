"""Helpers for testing agents without a real model or a real Redis."""

from perdure.ops.testing.harness import worker
from perdure.ops.testing.model_server import ScriptedModel
from perdure.ops.testing.script import Fault, Reply, Request

__all__ = ["Fault", "Reply", "Request", "ScriptedModel", "worker"]
