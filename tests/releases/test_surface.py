"""All that a release offered is still offered. One reader runs against each version."""

import copy
import json
import re
from functools import cache

import pytest

from releases import command_surface, http_surface, python_surface, states, versions
from releases.site import Site
from releases.surface import Surface, broken, merged
from releases.versions import TODAY
from support import eventually, ledger
from support.server import free_port

TOKEN = "a-secret-for-these-tests"


def read(site, version):
    call, port = site.caller(version), free_port()
    ledger.open_gate("open")
    server = site.start(version, "perdure", "serve", "--port", 0, PERDURE_TOKEN=TOKEN)
    site.shop_worker(version, "--metrics-port", port)
    drill = site.start(version, "perdure", "drill", "releases.relay:app", "occupy", '{"gate": "open"}', "--json")
    site.stack.callback(drill.wait)  # killed, it would leave its own Redis behind
    parts = [call(python_surface.read), call(command_surface.read_options), call(command_surface.read_fixtures)]
    ids = call(states.make)

    base = eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+", server.err + server.out), "the server's address")[0]
    eventually(lambda: "perdure_tokens_total{" in http_surface.get(f"http://127.0.0.1:{port}/metrics")[1])
    parts += [
        http_surface.read_openapi(json.loads(http_surface.get(f"{base}/openapi.json", TOKEN)[1])),
        http_surface.read_replies(base, TOKEN, ids),
        http_surface.read_metrics("server", http_surface.get(f"{base}/metrics", TOKEN)[1]),
        http_surface.read_metrics("worker", http_surface.get(f"http://127.0.0.1:{port}/metrics")[1]),
        call(command_surface.read_output, ids),
    ]
    foreground = site.start(
        version, "perdure", "run", "releases.shop:app", "clerk", "hi", "--namespace", "run", "--json"
    )
    with_workers = Surface()
    for name, command in {"run": foreground, "drill": drill}.items():
        with_workers.offer("json", f"perdure {name}")
        with_workers.offer_json("json", f"perdure {name} ()", command.json())
    return merged(*parts, with_workers)


@pytest.fixture(scope="module")
def surface_of(tmp_path_factory):
    @cache
    def surface_of(version):
        with Site(tmp_path_factory.mktemp("surface")) as site:
            return read(site, version)

    return surface_of


def test_today_offers_all_that_the_release_did(surface_of, release):
    found = broken(surface_of(release), surface_of(TODAY))
    assert not found, "\n".join([f"{len(found)} changes would break users of {release.name}:", *found[:100]])


def test_every_command_that_prints_json_was_run(surface_of, release):
    offers = surface_of(release)["offers"]
    commands = [found[1] for name in offers if (found := re.fullmatch("flag: (.*) --json", name))]
    assert len(commands) > 30
    assert [command for command in commands if f"json: {command}" not in offers] == []


# One real fact of each kind. They also show that the reader reaches each part of the surface.
FACTS = [
    "export: perdure.Agent",
    "export: perdure.events.TextDelta",
    "export: perdure.harnesses.Codex",
    "export: perdure.workspaces.Virtual",
    "export: perdure.testing.drill",
    "method: perdure.Client.session().fork",
    "call: perdure.AsyncClient.submit",
    "parameter: perdure.Client.submit(deadline=)",
    "parameter: perdure.Context.step(#1)",
    "position: perdure.Agent(model)",
    "default: perdure.Retry(attempts)",
    "field: perdure.Client.runs().cursor",
    "field: perdure.Admin.doctor().hazards.outcome",
    "attribute: perdure.Context.idempotency_key",
    "attribute: perdure.Run.id",
    "attribute: perdure.events.TextDelta.type value",
    "enum value: perdure.Status.PARKED",
    "base class: perdure.SessionBusy < perdure.Conflict",
    "fixture: perdure_worker",
    "command: perdure parked retry",
    "argument: perdure submit #1",
    "flag: perdure worker --lease",
    "variable: PERDURE_LOG_FORMAT for perdure worker --log-format",
    *(f"variable: PERDURE_{name}" for name in ("URL", "NAMESPACE", "APP", "ARCHIVE_URL", "ENCRYPTION_KEYS")),
    "variable: RQ_KEY_PREFIX",
    "json: perdure status ().queues[].demand",
    "json: perdure tail (tool_finished).ok is a boolean",
    "route: POST /v1/runs",
    "route parameter: GET /v1/runs query status",
    "body field: POST /v1/runs application/json .prompt",
    "response field: GET /v1/runs 200 application/json .items[].waits_for",
    "reply: with no token .error.code",
    "metric: server perdure_queue_demand",
    "labels: worker perdure_steps_total",
]
DEMANDS = [
    "parameter: perdure.Client.submit",
    "abstract method: perdure.harnesses.Harness",
    "argument: perdure worker",
    "route parameter: GET /v1/runs",
    "body field: POST /v1/runs application/json ",
]


@pytest.mark.parametrize("fact", FACTS)
def test_a_loss_or_a_change_is_noticed(surface_of, release, fact):
    real = surface_of(release)
    assert fact in real["offers"]
    without = real | {"offers": {name: value for name, value in real["offers"].items() if name != fact}}
    assert (broken(real, without), broken(without, real)) == ([f"{fact} is gone"], [])
    (change,) = broken(real, real | {"offers": real["offers"] | {fact: "another"}})
    assert change.startswith(f"{fact} was ")


@pytest.mark.parametrize("owner", DEMANDS)
def test_a_new_requirement_is_noticed(surface_of, release, owner):
    real = surface_of(release)
    stricter = copy.deepcopy(real)
    stricter["demands"][owner].append("more")
    assert (broken(real, stricter), broken(stricter, real)) == ([f"{owner} now requires more"], [])


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        (lambda a, b=1, d=3, *, c=2, e=4: None, False),
        (lambda a=0, b=1, c=2: None, False),
        (lambda x, b=1, *, c=2: None, True),
        (lambda a, d=3, b=1, *, c=2: None, True),
        (lambda a, *, b=1, c=2: None, True),
        (lambda a, /, b=1, *, c=2: None, True),
        (lambda a, b=True, *, c=2: None, True),
        (lambda a, b, *, c=2: None, True),
        (lambda a, b=1, *, c=2, d: None, True),
    ],
    ids=["added", "loosened", "renamed", "moved", "by name", "by position", "default", "no default", "new required"],
)
def test_only_a_signature_that_takes_every_old_call_passes(later, breaks):
    surfaces = [python_surface.read_function(each) for each in (lambda a, b=1, *, c=2: None, later)]
    assert bool(broken(*surfaces)) == breaks


def test_a_clone_without_the_commit_is_told_what_to_do():
    with pytest.raises(versions.NotInstalled, match="git fetch --unshallow"):
        versions.install(versions.Version("release-0", "0" * 40))


def test_each_process_imports_its_own_version(site, release):
    assert [site.caller(version)(versions.loaded) for version in (release, TODAY)] == [release.name, TODAY.name]
