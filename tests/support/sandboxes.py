"""A sandbox service made of folders, for the tests of `RemoteWorkspace`."""

import asyncio
import codecs
import json
import os
import secrets
import shlex
import shutil
from pathlib import Path
from subprocess import PIPE, STDOUT

from perdure import Agent
from perdure.testing import Reply, fake_model
from perdure.workspaces import RemoteWorkspace


class Folders(RemoteWorkspace):
    def __init__(self, root, **options):
        super().__init__(**options)
        self.root = Path(root)

    def files_of(self, session):
        return self.root / self.name_of(session) / "files"

    async def open(self, name):
        for part in ("files", "home"):
            (self.root / name / part).mkdir(parents=True, exist_ok=True)

    async def execute(self, name, command, input, on_output):
        env = {"PATH": os.defpath, "HOME": str(self.root / name / "home")}
        process = await asyncio.create_subprocess_exec(
            "bash", "--norc", "-c", command, cwd=self.root / name / "files", env=env,
            stdin=PIPE, stdout=PIPE, stderr=STDOUT, start_new_session=True,
        )  # fmt: skip
        process.stdin.write(input.encode())
        process.stdin.write_eof()
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while data := await process.stdout.read(65536):
            on_output(decoder.decode(data))
        return await process.wait()

    async def delete(self, name):
        while (self.root / name).exists():  # a command may be writing
            shutil.rmtree(self.root / name, ignore_errors=True)


class Copying:
    """Like a virtual machine's, a snapshot has the home folder too, with perdure's own notes."""

    rolls_back, saved = True, "."

    async def snapshot(self, name):
        snapshot = secrets.token_hex(8)
        shutil.copytree(self.root / name / self.saved, self.root / "snapshots" / snapshot, symlinks=True)
        return f"it's $(a) {snapshot}"

    async def restore(self, name, snapshot):
        shutil.rmtree(place := (self.root / name / self.saved).resolve())
        shutil.copytree(self.root / "snapshots" / snapshot.split()[-1], place, symlinks=True)


class Snapshots(Copying, Folders):
    pass


def obey(request):
    """A model whose prompt lists the calls to make, and whose answer lists their results."""
    calls = json.loads(request.prompt)
    return Reply(calls=[calls[request.turn]]) if request.turn < len(calls) else json.dumps(request.results)


def agent(name, workspace, **options):
    return Agent(name, fake_model(obey), workspace=workspace, **{"builtins": True} | options)


def submit(site, *calls, agent="a", session="s"):
    return site.client.submit(agent, json.dumps(calls), session=session)


def told(site, *calls, **where):
    return json.loads(submit(site, *calls, **where).result(60))


def bash(command, **more):
    return "bash", {"command": command, **more}


def effect(what):
    """A command that writes to the ledger."""
    return f"echo {shlex.quote(json.dumps({'what': what}))} >> {os.environ['TEST_FOLDER']}/ledger"


def until_gate(each_time=":"):
    return f"until [ -e {os.environ['TEST_FOLDER']}/gate-go ]; do {each_time}; sleep 0.02; done"
