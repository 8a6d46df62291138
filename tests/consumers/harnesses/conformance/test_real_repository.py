"""A coding agent's whole job, from a clone to a push, through two deaths of its worker."""

import io
import json
import secrets
import tarfile
from pathlib import Path

import pytest

from perdure.testing import Reply
from perdure.workspaces import Sandbox
from support import eventually, ledger
from support.harnesses import KINDS, calling
from support.processes import running
from support.repositories import commit, git, git_server, http_server

TOKEN = "s3cr3t-token"


def package(name, code):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for path, text in {"package.json": json.dumps({"name": name, "version": "1.0.0"}), "index.js": code}.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def test_a_coding_agent_clones_installs_edits_tests_and_pushes_once_through_two_kills(site):
    kind, seconds = KINDS["claude-code"], f"600.{secrets.randbelow(10**9)}"
    tarballs = {
        "/cents.tgz": package("cents", "module.exports = 100"),
        "/round.tgz": package("round", "module.exports = Math.round"),
    }
    packages = site.stack.enter_context(http_server(lambda request, _: (200, {}, tarballs[request.path])))
    manifest = {"scripts": {"test": "node test.js"}, "dependencies": {"cents": f"http://{packages.address}/cents.tgz"}}
    start = commit(
        "source",
        {
            ".gitignore": "node_modules/\n",
            "package.json": json.dumps(manifest),
            "price.js": "module.exports = (euros) => Math.floor(euros * require('cents'))\n",
            "test.js": "require('assert').equal(require('./price')(1.15), 115); console.log('tests', 'passed')\n",
        },
    )
    git(".", "clone", "-q", "--bare", "source", "shop.git")
    Path("shop.git/hooks").mkdir(exist_ok=True)
    (hook := Path("shop.git/hooks/post-receive")).write_text("#!/bin/sh\ncat >> received\n")
    hook.chmod(0o755)
    remote = site.stack.enter_context(git_server(site.folder, TOKEN))

    price = {"file_path": "/workspace/price.js"}
    calls = [
        kind.shell("npm test"),
        kind.shell(f"npm install http://{packages.address}/round.tgz"),
        ("Read", price),
        ("Edit", {**price, "old_string": "Math.floor", "new_string": "require('round')"}),
        kind.shell(f"echo half > half-done; sleep {seconds}"),
        kind.shell("npm test && git add . && git commit -qm 'Round prices'; echo the program > node_modules/.origin"),
        kind.tool("check"),
        kind.tool("push", branch="rounding"),
    ]
    model = site.model(lambda r: Reply(calls=[calls[r.turn]]) if r.turn < len(calls) else json.dumps(r.results))

    def machine(name, **env):
        (site.folder / name).mkdir()
        env |= {"TMPDIR": str(site.folder / name), "GIT_TOKEN": TOKEN, "PACKAGES": packages.address}
        return site.worker("--processes", 1, "--lease", 1, app="repository_coder", **env)

    one = machine("one")
    run = site.client.submit(
        "coder", "Fix it.", session="s", metadata={"repository": f"http://{remote.address}/shop.git"}
    )
    eventually(lambda: running(["sleep", seconds]), timeout=120)
    one.kill()
    two = machine("two", DIE_AFTER_PUSH="1")
    eventually(lambda: site.client.approvals() and run.status() == "waiting", timeout=120)
    assert not Path("shop.git/received").exists()
    site.client.approve(site.client.approvals()[0].id, by="ann")
    eventually(lambda: two.code is not None, timeout=60)
    machine("three")

    failed, _, _, _, cut, passed, checked, pushed = json.loads(run.result(120))
    assert ("114 == 115" in failed, "is uncertain" in cut, "tests passed" in passed) == (True, True, True)
    assert "tests passed\nthe program" in checked
    head = git("shop.git", "rev-parse", "rounding")
    assert (head in pushed, ledger.count("tried to push"), len(model.requests)) == (True, 2, len(calls) + 1)
    assert Path("shop.git/received").read_text() == f"{'0' * 40} {head} refs/heads/rounding\n"
    changed = git("shop.git", "diff", "--name-only", start, head).split()
    assert (changed, git("shop.git", "rev-parse", "main")) == (["package-lock.json", "package.json", "price.js"], start)
    assert not any(path.startswith("node_modules") for path in site.client.session("s").files())


@pytest.mark.parametrize("name", ["codex", "pi", "fx"])
def test_a_program_reaches_its_gateway_and_the_listed_hosts_alone(site, name):
    kind = KINDS[name]
    listed, other = (site.stack.enter_context(http_server(lambda *_: (200, {}, b"served"))) for _ in range(2))
    site.model(calling([kind.shell(f"curl -s http://{listed.address}/ http://{other.address}/")]))
    site.serve(agents=[kind.make("coder", workspace=Sandbox(network=[listed.address]))])
    (told,) = json.loads(site.client.submit("coder", "Go.").result(90))
    assert ("served" in told, "not among the hosts" in told, other.paths) == (True, True, [])
