"""A loopback server that speaks each provider's wire format to the provider's real client library.

with WireServer("bedrock", [HttpError(424), Answer("Done.", cut=2), "Done."]) as server:
    agent = Agent("a", model=server.model())
"""

from support.wires.clients import MODEL_NAMES, WIRES, environment, model
from support.wires.script import Answer, HttpError, Received, Stream, Tokens
from support.wires.server import WireServer

__all__ = [
    "MODEL_NAMES",
    "WIRES",
    "Answer",
    "HttpError",
    "Received",
    "Stream",
    "Tokens",
    "WireServer",
    "environment",
    "model",
]
