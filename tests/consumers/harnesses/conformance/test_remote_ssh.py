"""`SSH` against a real OpenSSH server."""

import asyncio
import json
import logging
import secrets
from pathlib import Path

import pytest

from perdure import Context, InvalidInput, Retry, tool
from perdure.workspaces import SSH
from support import eventually, ledger
from support.processes import running
from support.sandboxes import agent, bash, effect, submit, told, until_gate
from support.sshd import Sshd, new_key, sshd_fixture  # noqa: F401
from support.stores import keys_with

SOON = Retry(1000, delay=0.02, max_delay=0.02)


def ssh(sshd, kind=SSH, **options):
    return kind(**sshd.options(Path("sandboxes").absolute()) | options)


def sleeper():
    return ["sleep", f"100.{secrets.randbelow(10**9)}"]


def test_the_built_in_tools_work_over_one_connection(site, sshd):
    site.serve(agents=[agent("a", ssh(sshd))])
    odd = "-n $(touch x) 'a\"\n"
    results = told(
        site,
        ("write", {"path": f"src/{odd}", "content": "one\n$(touch y)\n"}),
        bash("chmod 700 src/*; ln -s src s; mkdir -p d/e/f .git; echo one > .git/x; echo oops >&2; exit 3"),
        ("edit", {"path": f"s/{odd}", "old": "touch y", "new": "two"}),
        bash("stat -c %a src/*; cat src/*"),
        ("list", {}),
        ("search", {"pattern": "one|two"}),
        ("read", {"path": "missing"}),
        ("write", {"path": f"src/{odd}/x", "content": ""}),
    )
    assert results[1] == "oops\n[Exit code 3.]"
    assert results[3:7] == [
        "700\none\n$(two)\n",
        f".git/\nd/\nd/e/\ns@\nsrc/\nsrc/{odd}\n",
        f"src/{odd}:1:one\nsrc/{odd}:2:$(two)\n",
        "There is no 'missing' in the workspace.",
    ]
    assert results[7].endswith("cannot be used: File exists.")
    assert (told(site, ("list", {}), session="other"), sshd.logins()) == (["The folder is empty."], 1)


def test_no_path_or_link_leads_out(site, sshd, tmp_path):
    (tmp_path / "secret").write_text("hidden")
    paths = ["../home", f"{tmp_path}/secret", "out/secret", "../files2/a", "loop/../out/secret", "a\0b", "a/" * 9999]

    @tool(workspace=True)
    def try_all(ctx: Context):
        files, refusals = ctx.workspace, []
        for use in (files.read, files.remove, files.walk, lambda path: files.write(path, "changed")):
            for path in paths:
                with pytest.raises(Exception, match=r"outside the workspace|not a valid path|too long") as refusal:
                    use(path)
                refusals.append(refusal.typename)
        files.remove("out")
        return refusals

    site.serve(agents=[agent("a", ssh(sshd), tools=[try_all])])
    links = bash(f"ln -s {tmp_path} out; ln -s {tmp_path}/secret direct; ln -s loop loop")
    _, found, refusals = told(site, links, ("search", {"pattern": "hidden"}), ("try_all", {}))
    assert (found, json.loads(refusals)) == ("Nothing matches.", ["ToolError"] * 28)
    assert (tmp_path / "secret").read_text() == "hidden"


def test_limits_hold_and_nothing_is_left_running(site, sshd):
    site.serve(agents=[agent("a", ssh(sshd, max_output=10))])
    sleep = " ".join(arguments := sleeper())
    for call, ending in [
        (bash(f"setsid {sleep} & env -i {sleep} & echo done"), "done\n"),
        (bash(f"setsid {sleep} & env -i {sleep}", timeout=0.3), "it passed its limit of 0.3 s.]"),
        (bash(f"{sleep} & yes é"), "é\né\né\n[The command was stopped: it passed its limit of 10 bytes of output.]"),
        (bash("kill -9 $$"), "[Exit code 137.]"),
    ]:
        assert (told(site, call)[0][-len(ending) :], running(arguments)) == (ending, [])


def test_search_and_list_take_a_few_round_trips(site, sshd):
    trips = []

    class Counting(SSH):
        async def execute(self, *arguments):
            trips.append(None)
            return await super().execute(*arguments)

    workspace = ssh(sshd, Counting)
    (folder := Path("sandboxes", workspace.name_of("s"), "files/src")).mkdir(parents=True)
    for number in range(2000):
        (folder / f"{number}.py").write_text(f"line {number}\n" * 200)
    site.serve(agents=[agent("a", workspace)])
    found, listed = told(site, ("search", {"pattern": "^line 999$"}), ("list", {"depth": 1}))
    assert (found.count("src/999.py"), listed, len(trips)) == (200, "src/\n", 7)


def test_output_is_live_and_an_interrupted_command_ends(site, sshd):
    site.serve(agents=[agent("a", ssh(sshd), builtins={"bash": {"replay": "safe"}})])
    run = submit(site, bash(f"echo early; {' '.join(arguments := sleeper())}"))
    assert any("early" in getattr(event, "text", "") for event in run.events())
    eventually(lambda: running(arguments))
    run.cancel()
    eventually(lambda: not running(arguments))


def test_a_command_whose_worker_is_killed_is_uncertain_and_ends_before_the_next(site, sshd):
    first, tick = sshd.worker(site), "echo >> ticks"
    run = submit(
        site,
        bash(f"echo kept > file; {effect('began')}; {until_gate(tick)}; {effect('ended')}"),
        bash("rm ticks; sleep 0.2; ls; cat file"),
    )
    eventually(lambda: ledger.count("began"))
    first.kill()
    (ticks,) = eventually(lambda: list(Path("sandboxes").glob("*/files/ticks")))
    size = ticks.stat().st_size
    eventually(lambda: ticks.stat().st_size > size + 2, "the command to outlive its worker")
    sshd.worker(site)
    report, seen = json.loads(run.result(60))
    assert ("is uncertain" in report, seen, ledger.order()) == (True, "file\nkept\n", ["began"])


def test_a_connection_lost_during_a_command_is_uncertain(site, sshd):
    site.serve(agents=[agent("a", ssh(sshd), retry=SOON)])
    run = submit(site, bash(f"{effect('began')}; {until_gate()}"), bash("echo next"))
    eventually(ledger.count)
    sshd.cut_connections()
    report, following = json.loads(run.result(60))
    assert ("is uncertain" in report, "connection to the sandbox was lost" in report) == (True, True)
    assert (following, ledger.count(), sshd.logins()) == ("next\n", 1, 2)


@pytest.mark.parametrize("before", [" claim ", " run "])
def test_a_connection_lost_before_a_command_is_retried(site, sshd, before):
    outages = []

    class Unlucky(SSH):
        async def execute(self, name, command, *rest):
            if before in command.splitlines()[-1] and not outages:
                sshd.stop()
                outages.append(before)
            return await super().execute(name, command, *rest)

    site.serve(agents=[agent("a", ssh(sshd, Unlucky), builtins={"bash": {"retry": SOON}})])
    run = submit(site, bash(effect("ran")))
    eventually(lambda: any(entry.type == "aborted" for entry in site.events(run)))
    sshd.start()
    assert (json.loads(run.result(60)), ledger.count()) == (["[No output.]"], 1)


def test_more_commands_at_once_than_a_connection_allows(tmp_path):
    async def main(workspace, name):
        await workspace.open(name)
        command = "mktemp -p . > /dev/null; until (($(ls | wc -l) == 10)); do sleep 0.05; done"
        return await asyncio.gather(*(workspace.execute(name, command, "", print) for _ in range(10)))

    with Sshd(tmp_path / "sshd", "MaxSessions 4") as sshd:
        workspace = ssh(sshd)
        assert asyncio.run(main(workspace, workspace.name_of("s"))) == [0] * 10


def test_an_unknown_host_key_is_refused_and_no_credential_is_stored_or_logged(site, sshd, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    (hosts := tmp_path / "hosts").write_text(f"[127.0.0.1]:{sshd.port} {new_key(tmp_path / 'another')}")
    with pytest.raises(InvalidInput, match="key= cannot be used"):
        ssh(sshd, key=hosts).__perdure__.check()
    workspace = ssh(sshd, known_hosts=hosts, env={"TOKEN": "for commands"})
    site.serve(agents=[agent("a", workspace, builtins={"bash": {"retry": Retry(1)}})])
    run = submit(site, bash(effect("ran")))
    assert "host key of 127.0.0.1" in str(site.reaches(run, "parked"))
    assert (ledger.count(), sshd.logins()) == (0, 0)

    hosts.write_text((sshd.folder / "known_hosts").read_text())
    run.retry()
    assert (json.loads(run.result(60)), ledger.count()) == (["[No output.]"], 1)
    for secret in ("for commands", (sshd.folder / "client").read_text().splitlines()[2]):
        assert (secret in caplog.text, keys_with(site.raw, secret)) == (False, [])


def test_erasure_and_forks_leave_the_sandbox_and_delete_removes_it(site, sshd):
    site.serve(agents=[agent("a", workspace := ssh(sshd))])
    told(site, bash("mkdir d; touch d/file; chmod 500 d"))
    site.client.session("s").fork("f")
    assert (site.client.session("s").files(), told(site, bash("ls"), session="f")) == ({}, ["[No output.]"])
    site.admin.erase(session="s")
    assert told(site, bash("ls")) == ["d\n"]

    with pytest.raises(InvalidInput, match="name_of"):
        asyncio.run(workspace.delete("s"))
    for session in "sf":
        asyncio.run(workspace.delete(workspace.name_of(session)))
    assert list(Path("sandboxes").iterdir()) == []
