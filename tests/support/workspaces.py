"""An agent that makes the calls that its prompt lists."""

import json

from perdure import Agent
from perdure.testing import Reply, fake_model


def obey(request):
    calls = json.loads(request.prompt)
    return Reply(calls=[calls[request.turn]]) if request.turn < len(calls) else json.dumps(request.results)


def serve(site, workspace, app=None, **options):
    """Gives a function that makes calls one after another, and returns what the model was told."""
    site.serve(agents=[Agent("a", fake_model(obey), workspace=workspace, **{"builtins": True} | options)], **app or {})
    return caller(site)


def caller(site, agent="a"):
    return lambda *calls, session="s", **options: json.loads(
        site.client.submit(agent, json.dumps(calls), session=session, **options).result(60)
    )


def bash(command, **more):
    return "bash", {"command": command, **more}


def read(path, **more):
    return "read", {"path": path, **more}


def write(path, content="x"):
    return "write", {"path": path, "content": content}


def edit(path, old, new, **more):
    return "edit", {"path": path, "old": old, "new": new, **more}
