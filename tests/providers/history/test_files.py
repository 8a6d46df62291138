"""A tool's files, as each provider's real library sends them."""

import base64

import pytest

from perdure import Agent, File
from support.wires import WIRES, Answer, WireServer

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\2\0\0\0\2 and the rest"
ENCODED = base64.b64encode(PNG)
# What stands before an image's data.
FORMS = {
    "anthropic": b'{"source":{"data":"',
    "google": b'"mime_type":"image/png","data":"',
    "bedrock": b'{"image":{"format":"png","source":{"bytes":"',
}


def chart() -> list:
    return ["The chart:", File(PNG, "image/png"), File(b"PK", "application/zip"), File(b"x = 7", "text/x-python")]


@pytest.mark.parametrize("wire", WIRES)
def test_a_tools_files_reach_the_model_in_its_own_form_or_as_text(site, wire):
    server = site.stack.enter_context(WireServer(wire, [Answer(calls=[("chart", {})]), "Seen."]))
    site.serve(agents=[Agent("a", server.model(), tools=[chart])])
    assert site.client.submit("a", "go").result(30) == "Seen."
    sent = server.requests[1].raw
    assert FORMS.get(wire, b"data:image/png;base64,") + ENCODED in sent.replace(b" ", b"")
    assert b"(application/zip, 2 bytes) is not shown" in sent and b"x = 7" in sent
