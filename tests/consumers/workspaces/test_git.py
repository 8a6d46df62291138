"""A repository as a seed, and pushing to it."""

import io
import json
from pathlib import Path

import pytest

from perdure import Context, Retry, RunFailed, tool
from perdure.consumers.execution import opening
from perdure.workspaces import Git, Sandbox, Virtual
from support.repositories import commit, git, git_server, http_server
from support.workspaces import bash, read, serve

TOKEN = "s3cr3t-token"


def test_each_session_chooses_its_repository_and_ref_once(site, monkeypatch):
    monkeypatch.setattr(opening, "_SPARE_SECONDS", 0)
    first = commit("one", {"a": "first"})
    git("one", "tag", "-a", "-m", "A tag", "v1")
    commit("one", {"a": "second"})
    git("one", "update-ref", "refs/heads/HEAD", first)
    commit("two", {"a": "other"})

    async def ref(ctx):
        return ctx.metadata["ref"]

    do = serve(site, Sandbox(seed=Git(lambda ctx: ctx.metadata["repository"], ref)))
    look = bash("cat a; echo; git status --short --branch; git rev-list --count HEAD")

    def seen(session, repository, ref):
        return do(look, session=session, metadata={"repository": repository, "ref": ref})[0]

    assert seen("default", "one", None) == "second\n## main...origin/main\n1\n"
    refs = "v1", first, git("one", "rev-parse", "v1")
    assert [seen(ref, "one", ref) for ref in refs] == ["first\n## HEAD (no branch)\n1\n"] * 3
    assert seen("other", "two", "main").startswith("other")
    commit("one", {"a": "third"})
    assert [seen("default", "two", None)[:6], seen("later", "one", None)[:5]] == ["second", "third"]


@pytest.mark.parametrize("seed", ["repository", "small", "large"])
def test_the_diff_leads_from_the_seed_to_the_files_in_a_fork_too(site, seed):
    files = {"a": "old\n", "gone": "x\n", "padding": "0\n" * (200_000 if seed == "large" else 1)}
    commit("app", files)
    do = serve(site, Sandbox(seed=Git("app") if seed == "repository" else files))
    site.client.session("s").write_files({"given": "by the app\n"})
    do(bash("echo new > a; rm gone"), bash("echo made > b"))
    Path("patch").write_bytes(site.client.session("s").fork().diff())
    git("app", "apply", "--index", "../patch")
    assert git("app", "status", "--short").split() == ["M", "a", "A", "b", "A", "given", "D", "gone"]


def test_a_credential_fetches_and_pushes_and_no_command_or_journal_has_it(site, tmp_path):
    start = commit("source", {"a": "old\n"})
    git(".", "clone", "-q", "--bare", "source", "app.git")
    server = site.stack.enter_context(git_server(tmp_path, TOKEN))
    repository = Git(lambda ctx: f"http://{server.address}/app.git", credential=lambda ctx: ctx.deps[ctx.principal])

    @tool(replay="safe", workspace=True)
    async def push(ctx: Context, branch: str):
        return await repository.push(ctx, branch)

    def tokens():
        yield {"ann": TOKEN + "\n", "bob": "not-the-token"}

    do = serve(site, Sandbox(seed=repository), tools=[push], app={"lifespan": tokens})
    traps = f"""git config credential.helper '!touch {tmp_path}/ran'; git config url.none://.insteadOf http://
    mkdir .git/hooks; printf '#!/bin/sh\\ntouch {tmp_path}/ran' > .git/hooks/pre-push; chmod +x .git/hooks/*"""
    head, found, pushed, again, odd, _, refused = do(
        bash(f"echo new > a; git commit -qam Mine; git rev-parse HEAD; {traps}"),
        bash("grep -rs 's3cr3t-[t]oken' . /proc/*/environ /tmp /etc"),
        *[("push", {"branch": name}) for name in ("fix", "fix", "a:refs/heads/main")],
        bash("git commit -q --amend -m Another"),
        ("push", {"branch": "fix"}),
        principal="ann",
    )
    assert [pushed, again, git("app.git", "rev-parse", "fix")] == [head.strip()] * 3
    assert (found, "not a branch" in odd, "rejected" in refused) == ("[Exit code 1.]", True, True)
    assert (git("app.git", "rev-parse", "main"), Path("ran").exists()) == (start, False)

    # The commit is stored by now, and that must not open it to another.
    with pytest.raises(RunFailed, match="Authentication failed"):
        do(read("a"), session="his", principal="bob")
    site.admin.export(file := io.BytesIO(), all=True)
    assert (TOKEN.encode() in file.getvalue(), b"not-the-token" in file.getvalue()) == (False, False)


def test_a_push_goes_only_to_a_branch_of_the_repository_that_was_cloned(site):
    for name in ("shop", "website"):
        commit(name, {"name": name})
    repository = Git(lambda ctx: ctx.metadata["repository"], depth=None)

    @tool(replay="safe", workspace=True)
    async def push(ctx: Context, branch: str):
        return await repository.push(ctx, branch)

    do = serve(site, Sandbox(seed=repository), tools=[push])
    odd = do(*[("push", {"branch": name}) for name in ("HEAD", "refs/heads/x")], metadata={"repository": "shop"})
    (elsewhere,) = do(("push", {"branch": "x"}), metadata={"repository": "website"})
    assert (["not a branch" in each for each in odd], "is a clone of" in elsewhere) == ([True, True], True)
    assert [git(name, "for-each-ref", "--format=%(refname)") for name in ("shop", "website")] == ["refs/heads/main"] * 2


def test_a_login_in_the_url_is_not_stored_or_sent_on_to_another_host(site, tmp_path):
    commit("app", {"a": "text"})
    server = site.stack.enter_context(git_server(tmp_path, TOKEN))
    moved = site.stack.enter_context(
        http_server(lambda request, _: (302, {"location": f"http://{server.address}{request.path}"}, b""))
    )
    do = serve(site, Sandbox(seed=Git(lambda ctx: f"http://me:{TOKEN}@{ctx.metadata['at']}/app")))
    assert do(bash("git remote get-url origin"), metadata={"at": server.address}) == [f"http://{server.address}/app\n"]
    with pytest.raises(RunFailed, match="could not read Username") as failure:
        do(read("a"), session="moved", metadata={"at": moved.address})
    assert TOKEN not in str(failure.value)


@pytest.mark.parametrize(
    ("metadata", "said"),
    [
        ({"repository": "app", "ref": "nope"}, "no branch or tag 'nope'"),
        ({"repository": "missing", "ref": None}, "does not appear to be a git repository"),
        ({"repository": "ext::sh -c touch% ran", "ref": None}, "not allowed"),
        ({"repository": "--upload-pack=touch ran", "ref": None}, "pass a URL"),
        ({}, "KeyError: 'repository'"),
    ],
)
def test_a_seed_that_cannot_be_had_fails_the_run_and_says_why(memory, metadata, said):
    commit("app", {"a": ""})
    do = serve(memory, Virtual(seed=Git(lambda ctx: ctx.metadata["repository"], lambda ctx: ctx.metadata["ref"])))
    with pytest.raises(RunFailed, match=f"seed could not be fetched.*{said}"):
        do(read("a"), metadata=metadata)


def test_a_server_that_is_down_is_tried_again_and_a_never_call_is_not_made_uncertain(site, tmp_path):
    commit("app", {"a": "text"})
    down = site.stack.enter_context(http_server(lambda *_: (503, {}, b"")))
    addresses = [f"http://{down.address}/app"] * 3 + ["app"]
    builtins = {"bash": {"retry": Retry(2, delay=0.01), "replay": "never"}}
    serve(site, Virtual(seed=Git(lambda ctx: addresses.pop(0))), builtins=builtins)
    run = site.client.submit("a", json.dumps([bash("cat a; ls -A")]), session="s")
    assert "503" in site.reaches(run, "parked").steps[0].error
    run.retry()
    assert json.loads(run.result(30)) == ["texta\n"]
