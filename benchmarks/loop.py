"""An agent that makes five model requests and five calls in a run, on a fake model in the worker or over HTTP."""

from noop import RESULT, step

from perdure import Agent, App
from perdure.testing import Reply, fake_model

CALL = ("step", {})


def script(request):
    """The last request answers, so the one before it makes two calls."""
    return Reply(calls=[CALL] * (1 + (request.turn == 3))) if request.turn < 4 else RESULT


app = App([Agent("looper", fake_model(script), tools=[step])])
