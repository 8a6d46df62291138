"""A `RemoteWorkspace` in outline. tests/consumers/harnesses/conformance has the tests with SSH and with kills."""

import asyncio
import sys

import pytest

from perdure import Context, InvalidInput, tool
from perdure.harnesses import ClaudeCode
from perdure.workspaces import SSH
from support.sandboxes import Folders, Snapshots, agent, bash, told


def policies(workspace):
    return {name for name, each in agent("a", workspace).tools.items() if each.replay == "never"}


def test_commands_are_never_unless_the_class_declares_that_it_rolls_back():
    class Undeclared(Snapshots):
        rolls_back = False

    assert [policies(kind("x")) for kind in (Folders, Undeclared, Snapshots)] == [{"bash", "edit"}] * 2 + [set()]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"rolls_back": True}, "must implement snapshot and restore"),
        ({"rolls_back": "no"}, "set True or False"),
        ({"__init__": lambda self, root: None}, r"must call super\(\).__init__"),
    ],
)
def test_an_incomplete_class_is_refused(members, message):
    with pytest.raises(InvalidInput, match=message):
        agent("a", type("Mine", (Folders,), members)("x"), builtins=False).__perdure__.check()


def test_a_name_is_stable_and_hides_the_session():
    assert Folders("x", prefix="shop").name_of("../a b") == Folders("y", prefix="shop").name_of("../a b")
    assert len(Folders("x", prefix="p" * 30).name_of("../a b")) == 63
    with pytest.raises(InvalidInput, match="prefix="):
        Folders("x", prefix="a b")


def test_a_program_refuses_it():
    with pytest.raises(InvalidInput, match="a Sandbox or a Local workspace"):
        ClaudeCode("coder", workspace=Folders("x"))


def test_ssh_names_its_extra_and_never_shows_a_key(monkeypatch):
    options = {"user": "u", "known_hosts": "hosts"}
    with pytest.raises(InvalidInput, match=r"^SSH's key= must be the path of a file\.$"):
        SSH("127.0.0.1", key="-----BEGIN OPENSSH PRIVATE KEY-----\nhidden", **options)
    monkeypatch.setitem(sys.modules, "asyncssh", None)
    with pytest.raises(InvalidInput, match="'ssh' extra"):
        SSH("127.0.0.1", key="key", **options).__perdure__.check()


def test_sync_and_async_tools_use_it_and_none_blocks_the_event_loop(site, tmp_path):
    @tool(workspace=True)
    def plain(ctx: Context):
        ctx.workspace.write("a/one", "1")
        return asyncio.run(ctx.workspace.run("cp a/one a/two; echo $GIVEN")).output

    @tool(workspace=True)
    async def awaited(ctx: Context):
        await asyncio.to_thread(ctx.workspace.remove, "a/one")
        return [each.path for each in await asyncio.to_thread(ctx.workspace.walk)]

    @tool(workspace=True, replay="safe")
    async def blocking(ctx: Context):
        return ctx.workspace.read("a/two")

    site.serve(agents=[agent("a", Folders(tmp_path, env={"GIVEN": "$a 'b'"}), tools=[plain, awaited, blocking])])
    *results, refusal = told(site, ("plain", {}), ("awaited", {}), bash("cat a/two; exit 3"), ("blocking", {}))
    assert results == ["$a 'b'\n", '["a","a/two"]', "1\n[Exit code 3.]"]
    assert "await asyncio.to_thread(ctx.workspace.read, ...)" in refusal
