"""Tools that give files, and an agent that calls one."""

from perdure import Agent, File, tool
from perdure.testing import Reply, fake_model
from support import ledger
from support.pictures import LARGE, SMALL, as_json, png

OTHER = File(png(8, seed=1), "image/png")
LOOKALIKE = as_json(SMALL)
RESULT = {"not a file": LOOKALIKE, "charts": [SMALL, {"detail": LARGE}]}


@tool(key=lambda: "the chart")
def chart():
    ledger.write("chart")
    return ["The charts:", SMALL, LARGE]


@tool
def nested():
    return RESULT


def script(request):
    return "Seen." if request.turn or request.prompt != "Draw." else Reply(calls=[("chart", {})])


PAINTER = Agent("painter", fake_model(script), tools=[chart])


def shown(site, session):
    return [(each.content, each.files) for each in site.client.session(session).messages() if each.role == "tool"]


SHOWN = [("The charts:", (SMALL, LARGE))]
