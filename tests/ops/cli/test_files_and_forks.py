"""`perdure files` and `perdure fork`."""

import asyncio
import base64
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from perdure import AsyncClient, NotFound, tool
from perdure.state.model.trees import FOLDER, Node
from support.trees import store_tree

ESCAPE = "\x1b]0;title\x07"


def test_files_are_listed_and_a_pipe_gets_the_exact_patch(site):
    tree = {"a b": Node("file", b"caf\xe9\r\n", 0o755), f"{ESCAPE}\n": Node("link", b"\x9b\xff"), "empty": FOLDER}
    session = store_tree(site, "s", tree)
    assert site.cli("files", "s").out.splitlines() == [
        r'link         2 "\033]0;title\007\012" -> "\233\377"',
        r'755          6 "a b"',
    ]
    assert site.cli("files", "s", "--json").json() == [
        {"path": f"{ESCAPE}\n", "kind": "link", "size": 2, "mode": None, "target": "\udc9b\udcff"},
        {"path": "a b", "kind": "file", "size": 6, "mode": 0o755, "target": None},
    ]
    patch = site.cli("files", "s", "--diff")._output.with_suffix(".out").read_bytes()
    assert patch.endswith(b'+++ "b/a b"\n@@ -0,0 +1,1 @@\n+caf\xe9\r\n')
    assert patch == session.diff() == asyncio.run(AsyncClient(site.url).session("s").diff())
    assert base64.b64decode(site.cli("files", "s", "--diff", "--json").json()["patch"]) == patch


@pytest.mark.slow
def test_a_terminal_gets_no_escapes(site):
    site.client.session("s").write_files({"a": f"{ESCAPE}\u202e\x9bgood\rbad\n".encode() + b"\x9b\n"})
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "perdure", "files", "s", "--diff", "--url", site.url]
    subprocess.run(command, stdout=theirs, check=True)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    assert shown.decode().split("\r\n")[-3:] == [r"+\x1b]0;title\x07\u202e\x9bgood\rbad", r"+\x9b", ""]


def test_a_copy_keeps_modes_and_links_and_holds_no_repository(site):
    """A repository's `core.fsmonitor` is a command that `git status` runs."""
    config = Node("file", b'[core]\nrepositoryformatversion = 0\nworktree = .\nfsmonitor = "touch ~/ran"\n', 0o644)
    tree = {"run": Node("file", b"#!/bin/sh\n", 0o750), "out": Node("link", os.fsencode(site.folder)), "empty": FOLDER}
    for folder in (".git", "bare"):
        tree |= {folder: FOLDER, f"{folder}/objects": FOLDER, f"{folder}/refs": FOLDER, f"{folder}/config": config}
        tree[f"{folder}/HEAD"] = Node("file", b"ref: refs/heads/main\n", 0o644)
    store_tree(site, "s", tree | {"HEAD": Node("file", b"harmless", 0o600)})
    assert site.cli("files", "s", "--to", "new/copy").err.endswith("hooks: .git, bare/HEAD\n")
    copy = Path("new/copy")
    assert sorted(os.listdir(copy)) == ["HEAD", "bare", "empty", "out", "run"]
    assert ((copy / "run").stat().st_mode & 0o777, (copy / "out").readlink()) == (0o750, site.folder)
    for folder in (copy, copy / "bare"):
        assert subprocess.run(["git", "status"], cwd=folder, capture_output=True).returncode != 0
    assert not Path("ran").exists()


def test_nothing_is_overwritten_and_mistakes_are_explained(site):
    site.client.session("s").write_files({"kept": "theirs"})
    for folder in ("full", "empty"):
        os.mkdir(folder)
    Path("full/kept").write_text("ours")
    os.symlink("empty", "link")
    for arguments, said in [
        (("files", "s", "--to", "full"), "is not empty"),
        (("files", "s", "--to", "full/kept"), "cannot be used"),
        (("files", "s", "--to", "link/"), "is a link"),
        (("files", "s", "--to", ""), "--to is empty"),
        (("files", "s", "--to", "empty", "--diff"), "not both"),
        (("files", "nobody", "--to", "unmade"), "no session 'nobody'"),
        (("fork", "nobody"), "no session 'nobody'"),
        (("fork", "s", "--id", "s"), "exists"),
        (("fork", "s", "--at", "yesterday"), "not a cursor"),
    ]:
        assert said in site.cli(*arguments, code=1).err
    assert (Path("full/kept").read_text(), os.listdir("empty"), Path("unmade").exists()) == ("ours", [], False)
    with pytest.raises(NotFound):
        site.client.session("nobody").diff()


def test_a_fork_of_an_archived_session_has_the_files_of_its_moment(archive, site):
    with site.serve(tasks=[tool(lambda: None, name="mark")]):
        site.client.session("s").write_files({"a": "early"})
        (run := site.client.enqueue("mark", session="s")).result(30)
    site.client.session("s").write_files({"a": "late"})
    assert site.admin.archive(idle=0) == 1
    assert site.cli("fork", "s", "--at", run.id, "--id", "then").out == "then\n"
    now = site.cli("fork", "s", "--json").json()["id"]
    assert site.admin.archive(idle=0) == 3
    for session, text in (("then", "early"), (now, "late")):
        assert site.cli("files", session, "--to", text, "--json").json() == {"folder": text, "files": 1, "left_out": []}
        assert Path(text, "a").read_text() == text
