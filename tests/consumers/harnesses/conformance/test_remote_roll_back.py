"""A `RemoteWorkspace` that rolls back, through kills, failures and forks, and under harnesses."""

import asyncio
import json
import secrets
import signal

import pydantic_ai
import pytest

from perdure import Context, Retry, ToolCall, ToolError, Transient, tool
from perdure.consumers.workspaces.remote import service_loop
from perdure.consumers.workspaces.remote.claim import Claim
from perdure.consumers.workspaces.remote.operations import Refused, Request
from perdure.harnesses import Harness, PydanticAI, Response
from perdure.testing import fake_model
from support import eventually, ledger
from support.processes import running
from support.sandboxes import Folders, Snapshots, agent, bash, effect, obey, submit, told, until_gate
from support.sshd import sshd_fixture  # noqa: F401
from support.stores import keys_with

SOON = Retry(delay=0.01)


class Away(Folders):
    """From the first effect on."""

    async def execute(self, *arguments):
        if ledger.count():
            raise Transient("away")
        return await super().execute(*arguments)


def test_after_a_kill_the_command_ends_and_the_last_snapshot_is_restored(site, sshd):
    """One kill cuts four sessions: at their first call or a later one, with snapshots of a machine or a folder."""
    first = sshd.worker(site)
    cut = bash(f"echo cut >> log; {effect('began')}; {until_gate()}; {effect('ended')}; echo end >> log")
    runs = [
        submit(site, *earlier, cut, bash("cat log"), agent=kind, session=f"{kind}{len(earlier)}")
        for kind in ("machine", "folder")
        for earlier in ([], [bash("echo first > log")])
    ]
    eventually(lambda: ledger.count("began") == 4)
    first.kill()
    sshd.worker(site)
    eventually(lambda: ledger.count("began") >= 8)
    ledger.open_gate()
    assert [json.loads(run.result(60))[-1] for run in runs] == ["cut\nend\n", "first\ncut\nend\n"] * 2
    assert ledger.count("ended") == 4


def test_a_snapshot_that_a_frozen_worker_did_not_commit_does_not_count(site, sshd):
    first = sshd.worker(site)
    run = submit(site, bash("echo first > log"), bash("echo second >> log; touch stall"), agent="machine")
    eventually(lambda: ledger.count("saved"))
    first.signal_all(signal.SIGSTOP)
    ledger.open_gate()
    sshd.worker(site)
    run.result(60)
    first.signal_all(signal.SIGCONT)
    first.signal(signal.SIGTERM)
    first.wait()
    assert (told(site, bash("cat log"), agent="machine"), ledger.count("saved") >= 2) == (["first\nsecond\n"], True)


def test_an_attempt_that_lost_its_step_can_neither_act_nor_take_the_sandbox_back(tmp_path):
    workspace, held = Folders(tmp_path), [True]
    name, touch = workspace.name_of("s"), Request("run", [b"", b"touch late"])

    async def is_held():
        return held[0]

    async def overtaken_after_its_check():
        await Claim(workspace, name).take()
        was_held, held[0] = held[0], False
        return was_held

    async def main():
        await (stale := Claim(workspace, name, is_held)).take()
        with pytest.raises(Refused):
            await Claim(workspace, name, overtaken_after_its_check).take()
        for _ in range(2):  # with its old token, and then with a new claim
            with pytest.raises(Refused):
                await stale.perform(touch)

    service_loop.submit(main()).result(60)
    assert list(workspace.files_of("s").iterdir()) == []


def test_the_sandbox_keeps_a_timeout_if_no_worker_can(tmp_path):
    class Leaving(Away):
        async def execute(self, name, command, *rest):
            if " run " not in command.splitlines()[-1]:
                return await super().execute(name, command, *rest)
            ledger.write("began")
            return await asyncio.shield(Folders.execute(self, name, command, *rest))

    workspace, sleep = Leaving(tmp_path), ["sleep", f"100.{secrets.randbelow(10**9)}"]
    claim = Claim(workspace, workspace.name_of("s"))
    request = Request("run", [b"", f"setsid {' '.join(sleep)} & wait".encode()], seconds=0.01)
    with pytest.raises(ConnectionError, match="not known how an operation ended"):
        service_loop.submit(claim.perform(request)).result(60)
    eventually(lambda: running(sleep))
    eventually(lambda: not running(sleep))


def test_failed_calls_are_undone_and_forks_and_lost_sandboxes_get_their_files(site, tmp_path):
    restored = []

    class Counting(Snapshots):
        async def restore(self, *arguments):
            restored.append(arguments)
            await super().restore(*arguments)

    @tool(workspace=True)
    def fail(ctx: Context):
        ctx.workspace.write("log", "spoiled")
        raise ToolError("no")

    site.serve(agents=[agent("a", workspace := Counting(tmp_path), tools=[fail])])
    read, session = ("read", {"path": "log"}), site.client.session("s")
    (first := submit(site, bash("echo one > log"), read)).result(60)
    assert (len(site.events(first, "files")), restored, session.files()) == (1, [], {})
    assert told(site, ("fail", {}), bash("echo two >> log"), read)[-1] == "one\ntwo\n"
    session.fork("f", at=first.id)
    asyncio.run(workspace.delete(workspace.name_of("s")))
    assert (told(site, read, session="f"), told(site, read), len(restored)) == (["one\n"], ["one\ntwo\n"], 3)


def test_a_failed_snapshot_repeats_the_call_and_its_error_shows_no_key(site, tmp_path, caplog):
    class Failing(Snapshots):
        async def snapshot(self, name):
            if ledger.count("ran") == 1:
                raise RuntimeError(f"{self.api_key} is over its quota")
            return await super().snapshot(name)

    (workspace := Failing(tmp_path)).api_key = "hunter-two"
    site.serve(agents=[agent("a", workspace, builtins={"bash": {"retry": SOON}})])
    assert told(site, bash(f"echo line >> log; {effect('ran')}; cat log")) == ["line\n"]
    assert (ledger.count(), "*** is over its quota" in caplog.text) == (2, True)
    assert ("hunter-two" in caplog.text, keys_with(site.raw, "hunter-two")) == (False, [])


def test_a_tool_that_may_have_acted_is_not_repeated_when_the_sandbox_is_away(site, tmp_path):
    @tool(workspace=True, retry=SOON)
    async def charge(ctx: Context):
        ledger.write("charged")
        await ctx.workspace.run("touch receipt")

    site.serve(agents=[agent("a", Away(tmp_path), tools=[charge])])
    site.reaches(submit(site, ("charge", {})), "uncertain")
    assert ledger.count() == 1


def test_a_library_harness_uses_it(site, tmp_path):
    wrapped = pydantic_ai.Agent(fake_model(obey))
    site.serve(agents=[PydanticAI("a", wrapped, workspace=Snapshots(tmp_path), builtins=True)])
    assert told(site, bash("echo one > log"), ("read", {"path": "log"}))[-1] == "one\n"


def test_calls_of_a_harness_itself_commit_and_roll_back(site, tmp_path):
    class Cutting(Snapshots):
        async def execute(self, *arguments):
            code = await super().execute(*arguments)
            if ledger.order() == ["own", "own"]:
                ledger.write("cut")
                raise ConnectionResetError
            return code

    class Own(Harness):
        async def run(self, turn):
            async def respond():
                calls = [("own", {}), bash("echo theirs >> log"), ("own", {}), bash("cat log")]
                return Response(calls=[ToolCall(str(number), *call) for number, call in enumerate(calls)])

            async def own():
                await turn.workspace.run(f"echo own >> log; {effect('own')}")

            for call in (await turn.request(respond)).calls:
                result = await turn.call(call, own if call.name == "own" else None, replay="safe")
            return result.text

    site.serve(agents=[Own("a", workspace=Cutting(tmp_path), builtins=True, retry=SOON)])
    assert (submit(site).result(60), ledger.count("cut")) == ("own\ntheirs\nown\n", 1)
