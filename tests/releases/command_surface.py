"""What the `perdure` command and the pytest plugin offer. This runs under the version that is read."""

import io
import json
import os
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import pytest
import typer

from releases.processes import entry_point
from releases.surface import Surface
from support import eventually


def read_options():
    with mock.patch.object(typer.Typer, "__call__", autospec=True) as called:
        entry_point("perdure").load()()
    surface = Surface()
    _read_command(surface, "perdure", typer.main.get_command(called.call_args.args[0]))
    return surface


def _read_command(surface, path, command):
    surface.offer("command", path)
    for name, each in getattr(command, "commands", {}).items():
        _read_command(surface, f"{path} {name}", each)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    required = []
    for parameter in command.params:
        is_argument = parameter in arguments
        names = [f"#{arguments.index(parameter)}"] if is_argument else parameter.opts + parameter.secondary_opts
        for name in names:
            takes = "nothing" if getattr(parameter, "is_flag", False) else parameter.bare_type()
            shape = {"takes": takes, "many": parameter.multiple or parameter.nargs != 1}
            default = {} if parameter.required else {"default": str(parameter.default)}
            surface.offer("argument" if is_argument else "flag", f"{path} {name}", shape | default)
            for variable in [parameter.envvar] if isinstance(parameter.envvar, str) else parameter.envvar or ():
                surface.offer("variable", f"{variable} for {path} {name}")
        required += names[:1] * parameter.required
    surface.demand("argument", path, required)


def read_fixtures():
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    Path("empty").mkdir()
    with redirect_stdout(io.StringIO()) as out:
        assert pytest.main(["--fixtures", "-s", "-p", entry_point("perdure", "pytest11").module, "empty"]) == 0
    surface = Surface()
    for name, scope in re.findall(r"^(perdure\w+)(?: \[(\w+) scope\])?", out.getvalue(), re.MULTILINE):
        surface.offer("fixture", name, scope or "function")
    return surface


def read_output(ids):
    """Run the commands on the runs of `states.make`, and note their JSON and the variables that they read."""
    surface, variables, get = Surface(), set(), type(os.environ).__getitem__

    def run(command, *arguments, case="", lines=False):
        text = _run(*command.split(), *arguments, "--json")
        value = [json.loads(line) for line in text.splitlines()] if lines else json.loads(text)
        assert value, f"perdure {command} printed nothing to compare"
        surface.offer("json", f"perdure {command}")
        for each in value if lines else [value]:
            surface.offer_json("json", f"perdure {command} ({each['type'] if lines else case})", each)
        return value

    with mock.patch.object(type(os.environ), "__getitem__", lambda env, name: variables.add(name) or get(env, name)):
        _look(run, ids)
        _act(run, ids)
    for name in variables:
        if name.startswith(("PERDURE_", "RQ_KEY_")):
            surface.offer("variable", name)
    return surface


def _run(*arguments):
    with mock.patch.object(sys, "argv", ["perdure", *arguments]), redirect_stdout(io.StringIO()) as out:
        try:
            entry_point("perdure").load()()
        except SystemExit as ending:
            assert ending.code in (0, 1), f"perdure {arguments} was refused"
    return out.getvalue()


def _look(run, ids):
    for command in ("status", "pending", "actions", "doctor", "queues list", "parked list", "parked show"):
        run(command)
    run("doctor", "releases.relay:app", case="an app")
    run("status", ids["failed"], case="a run")
    for name in ("done", "failed", "granted"):
        run("show", ids[name], case=name)
    for name in ("done", "cancelled", "failed"):
        run("tail", ids[name], lines=True)
    for command in ("retention show", "encryption status", "encryption rotate", "migrate"):
        run(command)


def _act(run, ids):
    run("approvals approve", run("approvals list")[0]["id"])
    run("uncertain resolve", run("uncertain list")[0]["id"], "--done", "1")
    asking = run("enqueue", "ask", '{"what": "denied"}')["id"]
    eventually(lambda: asking in _run("approvals", "list", "--json"))
    run("approvals deny", f"{asking}:1:1")
    run("tail", asking, lines=True)
    run("enqueue", "pay", '{"what": "paid"}', "--wait", case="done")
    run("enqueue", "pay", "--wait", case="failed")
    run("submit", "clerk", "hello")
    run("submit", "clerk", "hello", "--wait", case="done")
    Path("prompts.jsonl").write_text('"hello"\n')
    run("submit", "clerk", "--file", "prompts.jsonl", case="a file")
    run("submit", "clerk", "--file", "prompts.jsonl", "--wait", case="a file, done")
    run("signal", "signal", "go")
    run("cancel", ids["delayed"])
    run("parked discard", ids["parked"])
    run("retry", ids["parked"])
    eventually(lambda: ids["parked"] in _run("parked", "list", "--json"))
    run("parked retry", ids["parked"])
    run("verify", ids["rate"])
    run("verify", ids["key done"])
    run("queues resume", "later")
    run("queues pause", "later")
    run("retention set", "9999d")
    run("tokens add", "shop", "--role", "read")
    _run("export", "chat", "-o", "chat.jsonl")
    run("erase", "chat", "--yes")
    run("import", "chat.jsonl")
    run("archive", "--idle", "0")
