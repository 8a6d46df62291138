"""A tool's files, as each provider's real library sends them."""

import base64
import json
import struct
from itertools import pairwise

import pytest
from histories import png

from perdure import Agent, File
from perdure.consumers.llm.repair import images
from support.wires import WIRES, Answer, WireServer
from support.wires.prefixes import prompt_of
from support.wires.strict import strict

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


def test_older_files_make_room_for_newer_ones_several_at_a_time(site):
    server = site.stack.enter_context(WireServer("mistral", validator=strict("mistral")))
    site.serve(agents=[Agent("a", server.model(), compaction=False)])
    for side in range(1, 13):
        site.client.submit("a", [File(png(side), "image/png")], session="s").result(30)
        assert base64.b64encode(png(side)) in server.requests[-1].raw
    assert [request.raw.count(b"data:image") for request in server.requests] == [1, 2, 3, 4, 5, 6, 7, 8, 4, 5, 6, 7]
    prompts = list(map(prompt_of, server.requests))
    assert sum(later[: len(earlier)] != earlier for earlier, later in pairwise(prompts)) == 1


def test_a_file_past_a_providers_limit_is_replaced_by_the_reason(site):
    server = site.stack.enter_context(WireServer("anthropic"))
    site.serve(agents=[Agent("a", server.model())])
    files = [File(png(8000), "image/png"), File(png(8001), "image/png"), File(png(1) + bytes(4 << 20), "image/png")]
    site.client.submit("a", files).result(30)
    shown, wide, heavy = map(json.dumps, server.requests[0].body["messages"][0]["content"])
    assert '"image"' in shown and "at most 8,000 pixels" in wide and "at most 3,932,160 bytes" in heavy


@pytest.mark.parametrize(
    "header",
    [
        png(900),
        b"GIF89a" + struct.pack("<HH", 20, 900),
        b"\xff\xd8\xff\xe0\0\4..\xff\xc2\0\x11\x08" + struct.pack(">HH", 900, 20),
        b"RIFF....WEBPVP8X" + bytes(8) + (19).to_bytes(3, "little") + (899).to_bytes(3, "little"),
        b"RIFF....WEBPVP8L..../" + struct.pack("<I", 19 | 899 << 14),
        b"RIFF....WEBPVP8 " + bytes(10) + struct.pack("<HH", 900, 20),
    ],
    ids=["png", "gif", "jpeg", "extended-webp", "lossless-webp", "lossy-webp"],
)
def test_an_images_size_is_read_from_its_header_and_a_cut_header_does_no_harm(header):
    assert images.longest_side(header) == 900
    assert all(images.longest_side(header[:end]) <= 900 for end in range(len(header)))
