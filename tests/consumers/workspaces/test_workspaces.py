"""What the three workspaces do for an agent's built-in tools."""

import io
import json
import os
import socket
import tarfile
from pathlib import Path

import pytest

from perdure import Agent, App, Context, InvalidInput, SessionBusy, ToolError, tool
from perdure.testing import Reply, fake_model
from perdure.workspaces import Git, Local, Sandbox, Virtual
from support.workspaces import bash, edit, read, serve, write


def local(**options):
    os.mkdir("folder")
    return Local("folder", **options)


every = pytest.mark.parametrize("kind", [Virtual, Sandbox, local])
journaled = pytest.mark.parametrize("kind", [Virtual, Sandbox])


@every
def test_the_tools_and_the_shell_see_the_same_files(site, kind):
    assert serve(site, kind())(
        write("src/a.py", "one\ntwo\ntwo\n"),
        edit("src/a.py", "one", "1"),
        bash("cat src/a.py | wc -l > n.txt; ln -s src s; mkdir -p d/e/f; echo oops >&2; exit 3"),
        read("n.txt"),
        read("s/a.py", offset=2, limit=1),
        ("list", {}),
        ("search", {"pattern": "(?i)^TW", "glob": "*.py"}),
        edit("src/a.py", "two", "2"),
        edit("src/a.py", "two", "2", replace_all=True),
        read("missing"),
        ("search", {"pattern": "(?=a)"}),
    )[2:] == [
        "oops\n[Exit code 3.]",
        "3\n",
        "two\n[The file has 3 lines. Read on with offset=3.]",
        "d/\nd/e/\nn.txt\ns@\nsrc/\nsrc/a.py\n",
        "src/a.py:2:two\nsrc/a.py:3:two\n",
        "'src/a.py' has the old text 2 times. Give more of it, or set replace_all.",
        "Replaced 2 in src/a.py.",
        "There is no 'missing' in the workspace.",
        "The pattern is not valid: look-around, including look-ahead and look-behind, is not supported",
    ]


@every
def test_no_path_or_link_leads_out(site, kind, tmp_path):
    (tmp_path / "secret").write_text("hidden")
    do = serve(site, kind())
    do(bash(f"ln -s {tmp_path} out; ln -s ../secret up; ln -s loop loop"))
    paths = ["../secret", f"{tmp_path}/secret", "out/secret", "up", "a/../../secret", "loop/../up", "a\0b", "a/" * 9999]
    told = do(*map(read, paths), *(write(path, "changed") for path in paths), ("search", {"pattern": "hidden"}))
    assert all("outside the workspace" in each for each in told[:5] + told[8:13])
    assert (told[-1], (tmp_path / "secret").read_text()) == ("Nothing matches.", "hidden")
    assert not any("hidden" in each or "Wrote" in each for each in told)


@journaled
def test_a_command_sees_nothing_of_the_host_or_of_another_session(site, kind, tmp_path):
    os.environ["HOST_SECRET"] = "hidden"
    (tmp_path / "secret").write_text("hidden")
    do = serve(site, kind())
    do(write("mine", "hidden"), bash("cp mine /tmp/copy"), session="other")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        look = f"env; cat {tmp_path}/secret mine /tmp/copy /proc/*/environ; grep -r hid /tmp; echo > /usr/planted"
        (told,) = do(bash(f"{look}; echo > /dev/tcp/127.0.0.1/{port}; curl -s http://127.0.0.1:{port}; echo looked"))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert ("looked" in told, "hidden" in told, os.path.exists("/usr/planted")) == (True, False, False)


@journaled
def test_an_archives_entries_stay_inside(site, kind, tmp_path):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        for entry in (link, *map(tarfile.TarInfo, ("link/out", f"../..{tmp_path}/out", f"{tmp_path}/out"))):
            archive.addfile(entry)
    (told,) = serve(site, kind(seed={"a.tar": packed.getvalue()}))(bash("tar -xf a.tar; tar -xPf a.tar"))
    assert ("tar: " in told, (tmp_path / "out").exists()) == (True, False)


def test_a_sandbox_gets_what_it_is_given(site, tmp_path):
    os.environ["LISTED"] = "yes"
    (tmp_path / "data").write_text("mounted")
    do = serve(site, Sandbox(network=True, env=["LISTED"], mounts={"/data": tmp_path / "data"}))
    with socket.create_server(("127.0.0.1", 0)) as server:
        told = do(
            bash(f"echo $LISTED $(whoami) $(cat /data) > /dev/tcp/127.0.0.1/{server.getsockname()[1]}; echo >/data")
        )
        with server.accept()[0] as connection:
            assert (connection.recv(100), "Read-only" in told[0]) == (b"yes agent mounted\n", True)


@every
def test_a_command_is_stopped_at_its_limits_of_time_and_output(site, kind):
    slow, loud = serve(site, kind(max_output=500))(bash("sleep 60", timeout=0.2), bash("seq 1 50000"))
    assert "was stopped" in slow
    assert loud.endswith("[The command was stopped: it passed its limit of 500 bytes of output.]")
    assert len(loud) < 600


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("head -c 400M /dev/zero | tail -c 400M | sleep 60", "50,000,000 bytes of memory"),
        ("for n in $(seq 60); do sleep 60 & done; wait", "30 processes"),
        ("mkdir cache; for n in 1 2 3; do head -c 4M /dev/zero > cache/$n; done; sleep 60", "5,000,000 bytes of disk"),
    ],
)
def test_a_sandbox_has_limits_of_memory_processes_and_disk(site, command, limit):
    do = serve(site, Sandbox(max_memory=50_000_000, max_processes=30, max_disk=5_000_000, ignore=["cache"]))
    assert do(bash(command), bash("ls")) == [
        f"[The command was stopped: it passed its limit of {limit}.]",
        "[No output.]",
    ]


@journaled
def test_what_passes_the_size_limit_is_undone(site, kind):
    deep = "/".join("d" * 70)
    told = serve(site, kind(max_bytes=1000))(
        write("a"), write("b", "x" * 1000), bash("rm a; seq 1 1000 > c"), bash(f"mkdir -p {deep}"), bash("ls")
    )
    assert ["limit of 1,000 bytes" in each for each in told[1:3]] == [True, True]
    assert (told[4], site.client.session("s").files()) == ("a\n", {"a": b"x"})


def test_a_sandbox_keeps_modes_times_and_odd_names_and_skips_pipes(site):
    make = "printf '#!/bin/sh\necho ran' > t; chmod 4755 t; touch -d @86400 t; mkfifo p; "
    make += "echo > $'\\xff\\n'; mkdir c; echo >c/f; chmod 0 c/f c ."
    serve(site, Sandbox())(bash(make))
    site.stack.close()
    assert serve(site, Sandbox())(bash("./t; stat -c '%a %Y' t; ls -b; cat c/f | wc -c")) == [
        "ran\n755 86400\nc\nt\n\\377\\n\n1\n"
    ]


@journaled
def test_a_seed_lies_under_what_the_app_wrote_and_comes_once(site, kind):
    os.makedirs("seed/sub")
    for name in ("a", "sub/b"):
        Path("seed", name).write_text("seed")
    do, session = serve(site, kind(seed="seed")), site.client.session("s")
    session.write_files({"a": "app", "bin": b"\xff\0"})
    assert do(bash("cat a sub/b; rm -r sub"), ("list", {}), read("bin")) == [
        "appseed",
        "a\nbin\n",
        "'bin' is not text. It has 2 bytes.",
    ]
    session.write_files({"bin": None})
    assert (session.files(), do(read("sub/b"), session="new")) == ({"a": b"app"}, ["seed"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_an_edit_keeps_a_files_encoding_and_line_ends(memory, encoding):
    do = serve(memory, Virtual(seed={"f": "café\r\none\r\ntwo\r\n".encode(encoding)}))
    assert do(edit("f", "one\ntwo", "1\n2"), ("search", {"pattern": "^2$"}))[1] == "f:3:2\n"
    assert memory.client.session("s").files() == {"f": "café\r\n1\r\n2\r\n".encode(encoding)}


@journaled
def test_parallel_calls_take_turns_and_lose_nothing(site, kind):
    script = [Reply(calls=[bash(f"echo {n} >> log") for n in range(8)]), "ok"]
    site.serve(agents=[Agent("a", fake_model(script), workspace=kind(), builtins=True)])
    site.client.submit("a", "go", session="s").result(60)
    assert sorted(site.client.session("s").files()["log"].split()) == [b"%d" % n for n in range(8)]


def test_a_tool_of_ones_own_commits_its_files_only_if_it_succeeds(memory):
    @tool(workspace=True)
    def save(ctx: Context, name: str):
        ctx.workspace.write(name, "x")
        ctx.workspace.remove("old")
        if name == "bad":
            raise ToolError("no")

    @tool(replay="safe")
    def undeclared(ctx: Context):
        ctx.workspace.read("good")

    @tool(replay="safe", workspace=True)
    async def nap(ctx: Context):
        await ctx.sleep("nap", 1)

    do = serve(memory, Virtual(seed={"old/file": ""}), tools=[save, undeclared, nap], builtins=False)
    told = do(("save", {"name": "bad"}), ("save", {"name": "good"}), ("undeclared", {}), ("nap", {}))
    assert ("@tool(workspace=True)" in told[2], "Make it two tools" in told[3]) == (True, True)
    assert memory.client.session("s").files() == {"good": b"x"}


def test_a_builtin_takes_options_and_files_are_not_written_under_a_run(site):
    serve(site, Virtual(), builtins={"bash": {"approval": True}, "write": False})
    run = site.client.submit("a", json.dumps([write("a"), bash("echo hi")]), session="s")
    site.reaches(run, "waiting")
    with pytest.raises(SessionBusy):
        site.client.session("s").write_files({"a": "b"})
    site.client.approve(site.client.approvals()[0].id, by="ann")
    refused, said = json.loads(run.result(30))
    assert ("no tool named 'write'" in refused, said) == (True, "hi\n")


def test_cancelling_ends_a_command_and_keeps_none_of_its_files(site):
    serve(site, Sandbox())
    run = site.client.submit("a", json.dumps([bash("touch f; echo started; sleep 600")]), session="s")
    next(event for event in run.events() if event.type == "output")
    run.cancel()
    site.reaches(run, "cancelled")
    assert site.client.session("s").files() == {}


def test_each_builtin_has_the_policy_that_its_workspace_allows():
    def unsafe(workspace):
        tools = Agent("a", "test", workspace=workspace, builtins=True).tools
        return {name: each.on_uncertain for name, each in tools.items() if each.replay == "never"}

    class Elsewhere(Sandbox):
        async def _execute(self, *arguments): ...

    kinds = Virtual(), Sandbox(network=[]), Sandbox(network=True), Sandbox(network=["a.test"]), Elsewhere(), Local(".")
    assert [unsafe(each) for each in kinds] == [{}, {}, *[{"bash": "report"}] * 3, {"bash": "report", "edit": "report"}]


def test_without_bubblewrap_a_worker_says_so(site):
    said = site.worker(app="workspaces", PATH="/nowhere").err
    assert "Install the package 'bubblewrap'" in " ".join(said.split())


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: Agent("a", "test", builtins=True), "no workspace"),
        (lambda: Agent("a", "test", workspace="folder"), "pass Virtual"),
        (lambda: Agent("a", "test", workspace=Virtual(), builtins={"rm": True}), "'rm'"),
        (lambda: App(tasks=[tool(lambda: None, name="t", workspace=True)]), "agent with a workspace"),
        (lambda: Virtual(seed={"../a": ""}), "not a plain relative path"),
        (lambda: Virtual(seed={"a": "", "a/b": ""}), "not a folder"),
        (lambda: Virtual(seed="missing")._check(), "cannot be read"),
        (lambda: Virtual(seed={"a": "abc"}, max_bytes=2)._check(), "Raise max_bytes="),
        (lambda: Sandbox(mounts={"/workspace/x": "/"}), "outside /workspace"),
        (lambda: Sandbox(env="PATH"), "pass a list"),
        (lambda: Sandbox(network="example.com"), "pass a list"),
        (lambda: Sandbox(network=["https://example.com/"]), "no scheme or path"),
        (lambda: Sandbox(ignore=["[z-a]"]), "as in a .gitignore"),
        (lambda: Sandbox(setup=["npm", "ci"]), "setup="),
        (lambda: Git("--upload-pack=x"), "pass a URL"),
        (lambda: Git("a", ref="--all"), "pass a branch"),
        (lambda: Git("a", credential="two\nlines"), "pass a token"),
        (lambda: Local("missing")._check(), "Make it first"),
    ],
)
def test_a_bad_declaration_names_its_fix(make, said):
    with pytest.raises(InvalidInput, match=said):
        make()
