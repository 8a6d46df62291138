"""Small calls of the client, to be made under a chosen version."""

from functools import cache

from perdure import Client
from perdure.testing import Clock
from releases import effects
from support import eventually

_client = cache(Client)


def enqueue(task, arguments=None, options=None):
    return _client().enqueue(task, arguments, **options or {}).id


def submit(agent, prompt, options=None):
    return _client().submit(agent, prompt, **options or {}).id


def reaches(run, status, waits_for=""):
    effects.reaches(_client().run(run), status, waits_for)


def result(run):
    return _client().run(run).result(40)


def signal(run, name, payload):
    return _client().run(run).signal(name, payload, key=name)


def cancel(run):
    return _client().run(run).cancel(compensate=True)


def approve(run):
    _client().approve(eventually(lambda: [each for each in _client().approvals() if each.run_id == run])[0].id)


def document(session, name):
    return _client().session(session).doc(name)


def skip(seconds):
    Clock(_client()).skip(seconds)
