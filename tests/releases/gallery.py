"""An app whose tool gives files. Its model requests and its tool have queues of their own, to go to either version."""

from perdure import Agent, App, Usage, tool
from perdure.harnesses import Harness, Response
from perdure.testing import Reply, fake_model
from support.pictures import LARGE, SMALL


@tool(queue="tools")
def chart():
    return ["The charts:", SMALL, LARGE]


def script(request):
    return request.results[0] if request.turn else Reply(calls=[("chart", {})])


class Thrifty(Harness):
    """Only today's workers can run it."""

    async def run(self, turn):
        async def request():
            return Response("Cached.", usage=Usage(100, 10, 0.5, cache_read_tokens=90, reasoning_tokens=4))

        return (await turn.request(request)).text


app = App([Agent("painter", fake_model(script), tools=[chart]), Thrifty("thrifty", queue="tools")], [chart])
