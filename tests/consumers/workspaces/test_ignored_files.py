"""Which files a Sandbox ignores, and how long they last."""

import json
import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from perdure.consumers.workspaces import kept
from perdure.workspaces import Git, Local, Sandbox
from support import eventually
from support.repositories import commit, git
from support.workspaces import bash, caller, obey, read, serve, write

RULES = {
    ".gitignore": "\ufeff.env\r\n*.log\r\n!keep.log\r\n/top\r\nbuild/\r\n[z-a]\r\n# a comment\r\nconfig\r\n",
    "sub/.gitignore": "!.env\nlocal*\n",
}
PATHS = [".env", "a.log", "keep.log", "top", "build/x", "local", "src/build", "src/top", "sub/.env", "sub/local.py"]


@pytest.fixture
def disks(tmp_path, monkeypatch):
    (folder := tmp_path / "disks").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))

    def whose():
        with suppress(FileNotFoundError):  # one is being deleted
            return sorted(path.read_text() for path in folder.glob("perdure-kept-*/*/files/deps/whose"))

    return whose


def test_a_seed_folder_and_its_sessions_ignore_what_git_does(site):
    commit("seed", RULES)
    for path in PATHS:
        Path("seed", path).parent.mkdir(exist_ok=True)
        Path("seed", path).touch()
    expected = set(git("seed", "ls-files", "--others", "--exclude-standard").split())
    assert expected == {"keep.log", "local", "src/build", "src/top", "sub/.env"}
    do, session = serve(site, Sandbox(seed="seed")), site.client.session("s")
    for command in ("ls", f"mkdir build; touch {' '.join(PATHS)}"):
        do(bash(command))
        assert (session.files().keys() & PATHS, ".git/config" in session.files()) == (expected, True)


def test_ignore_comes_before_gitignore_and_a_stored_file_stays_stored(site):
    commit("app", {".gitignore": "*.log\ndist/\n", "tracked.log": "old"})
    do = serve(site, Sandbox(seed=Git("app"), ignore=["!dist/", "cache/**/*.tmp", "#*#"]))
    told = do(
        write("mine.log"),
        bash("echo new > tracked.log; mkdir -p dist cache/a; touch dist/out other.log cache/a/{b.tmp,c} '#x#'"),
        bash("echo later >> .gitignore; touch later"),
        read("cache/a/b.tmp"),
    )
    files = {path: data for path, data in site.client.session("s").files().items() if not path.startswith(".git")}
    assert files == {"cache/a/c": b"", "dist/out": b"", "mine.log": b"x", "tracked.log": b"new\n"}
    assert "only a command can see it" in told[-1]


def test_what_git_tracks_is_stored_whatever_its_gitignore_says(site):
    commit("app", {".gitignore": "build/\ndist/\n", "build/keep.sh": "old"})
    serve(site, Sandbox(seed=Git("app")))(
        bash("git rm -q build/keep.sh"),
        bash("git reset -q --hard; mkdir -p dist/é; touch dist/é/{added,intended,not} build/not"),
        bash("git add -f dist/é/added; git add -fN dist/é/intended; git mv build/keep.sh build/moved.sh"),
    )
    stored = {path for path in site.client.session("s").files() if not path.startswith(".git")}
    assert stored == {"build/moved.sh", "dist/é/added", "dist/é/intended"}


def test_a_gitignore_counts_only_with_a_seed_that_is_a_project(site):
    serve(site, Sandbox())(bash("echo out > .gitignore; touch out"))
    assert "out" in site.client.session("s").files()


def test_a_gitignore_that_is_a_trap_does_no_harm(site, tmp_path):
    Path("seed").mkdir()
    Path("everything").write_text("*")
    slow = f"echo '{'*a' * 30}*b' > c/.gitignore; touch c/{'a' * 200}"
    do = serve(site, Sandbox(seed="seed"))
    do(bash(f"mkdir a b c; mkfifo a/.gitignore; ln -s {tmp_path}/everything b/.gitignore; touch a/1 b/1; {slow}"))
    assert site.client.session("s").files().keys() == {"a/1", "b/1", "c/.gitignore", "c/" + "a" * 200}


@pytest.mark.slow
def test_ignored_files_outlast_a_process_and_another_machine_runs_setup(site):
    def machine(name):
        (site.folder / name).mkdir(exist_ok=True)
        return site.worker("--processes", 1, "--lease", 1, app="workspaces", TMPDIR=str(site.folder / name))

    site.model(obey)
    do, one, log = caller(site, "installing"), machine("one"), bash("cat deps/log")
    do(bash("echo by hand >> deps/log"))
    os.kill(one.children()[0].pid, signal.SIGKILL)
    assert do(log) == ["set up\nby hand\n"]
    one.kill()
    two = machine("two")
    assert do(log, bash("echo changed > deps/log"), log)[::2] == ["set up\n", "changed\n"]
    two.kill()
    one = machine("one")
    assert do(log, log) == ["set up\nby hand\nset up\n"] * 2
    one.signal(signal.SIGTERM)
    assert (one.wait().code, os.listdir("one"), site.client.session("s").files()) == (0, [], {})


def test_a_cut_command_leaves_no_stored_file_and_has_setup_run_again(site):
    do = serve(site, Sandbox(ignore=["deps"], setup="mkdir -p deps; echo set up >> deps/log", max_bytes=100))
    run = site.client.submit("a", json.dumps([bash("touch stray deps/half; echo cut; sleep 600")]), session="s")
    next(event for event in run.events() if event.type == "output" and "cut" in event.text)
    run.cancel()
    site.reaches(run, "cancelled")
    undone, after = do(bash("seq 1000 > large"), bash("ls; cat deps/log"))
    assert ("were undone" in undone, after) == (True, "deps\nset up\nset up\n")


def test_a_setup_that_fails_is_told_to_the_model_which_can_mend_it(site):
    do = serve(site, Sandbox(setup="cat needed"))
    failed, mended = do(bash("touch needed; echo ran"), bash("echo ran"))
    assert (failed, mended) == (
        "[The workspace's setup command ended with exit code 1. Its output ended:\n"
        "cat: needed: No such file or directory]\nran\n",
        "ran\n",
    )


def test_the_disks_used_longest_ago_go_past_the_budget_and_an_erased_sessions_goes_too(site, disks, monkeypatch):
    monkeypatch.setattr(kept, "SWEEP_SECONDS", 0.1)
    do = serve(site, Sandbox(ignore=["deps"], max_kept=2_500_000))
    for session in "abac":
        do(bash(f"mkdir -p deps; printf {session} > deps/whose; head -c 1M /dev/urandom > deps/large"), session=session)
    eventually(lambda: disks() == ["a", "c"])
    site.admin.erase(session="a")
    assert do(bash("ls"), session="a") == ["[No output.]"]
    eventually(lambda: disks() == ["c"])


@pytest.mark.parametrize("kind", [Sandbox, lambda: Local(".")])
def test_git_has_an_identity(site, kind):
    (told,) = serve(site, kind())(bash("git init -q r; cd r; git commit -q --allow-empty -m x; git log --format=%an"))
    assert told == "Agent\n"
