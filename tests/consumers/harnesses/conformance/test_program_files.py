"""The files in a result of perdure's tools, as each program passes them on."""

import json

import pytest

from perdure import File, tool
from perdure.testing import Reply
from support.harnesses import KINDS, OTHER_PROVIDERS, PROGRAMS
from support.pictures import SMALL, encoded


@tool
def chart():
    """Draw a chart."""
    others = [File(b"a,b", "text/csv", "t.csv"), File(b"PK", "application/zip"), File(b"no image", "image/png")]
    return ["The chart:", SMALL, *others]


@pytest.mark.parametrize("name", [*PROGRAMS, *OTHER_PROVIDERS])
def test_images_and_texts_reach_the_model_and_other_files_are_named(site, name):
    kind = KINDS[name]
    replies = iter([Reply(calls=[kind.tool("chart"), kind.shell("echo after")]), "Seen."])
    model = site.model(lambda request: next(replies))
    site.serve(agents=[kind.make("coder", tools=[chart])])
    assert site.client.submit("coder", "Draw.", session="s").result(60) == "Seen."
    sent = json.dumps(model.requests[-1].body)
    for words in ("The chart:", "a,b", "(application/zip, 2 bytes) is not shown", "its data is not an image"):
        assert words in sent
    assert (encoded(SMALL) in sent) == (name not in ("opencode", "pi"))  # they use a compatible server here
    assert site.client.session("s").messages()[2].files[0] == SMALL
