"""The diff of two trees, as real git applies it."""

import itertools
import os
import random
import subprocess
import tempfile
import time
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from perdure.consumers.workspaces.disk import Disk
from perdure.producers import patches
from perdure.state.model import trees
from perdure.state.model.trees import FOLDER, Node


def file(data, mode=0o644):
    return Node("file", data, mode)


def link(target):
    return Node("link", target)


def tree_of(nodes):
    """With the folders. A path that lies under a file or a link is dropped."""
    tree = {}
    for path, node in sorted(nodes.items()):
        if all(tree.setdefault(parent, FOLDER) == FOLDER for parent in trees.parents(path)):
            tree[path] = node
    return tree


def seen(tree):
    return {path: (node.kind, node.data, node.mode & 0o100) for path, node in tree.items() if node != FOLDER}


def applied(old, patch):
    with tempfile.TemporaryDirectory() as folder:
        Disk(folder).write(old)
        env = {
            "PATH": os.environ["PATH"],
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CEILING_DIRECTORIES": os.path.dirname(folder),
        }
        done = subprocess.run(["git", "apply", "--allow-empty"], input=patch, cwd=folder, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return seen(Disk(folder).scan(trees.MAX_BYTES, lambda path: False))


def check(old, new):
    old, new = tree_of(old), tree_of(new)
    patch = patches.between(old, new)
    assert applied(old, patch) == seen(new)
    return patch


def numbered(count):
    return [b"line %d\n" % number for number in range(count)]


def test_a_small_change_reads_as_git_writes_it():
    lines = numbered(20)
    edited = [*lines[:1], b"new\n", *lines[2:19], b"end"]
    assert check({"a.py": file(b"".join(lines))}, {"a.py": file(b"".join(edited), 0o755)}).decode() == (
        "diff --git a/a.py b/a.py\nold mode 100644\nnew mode 100755\nindex OLD..NEW\n--- a/a.py\n+++ b/a.py\n"
        "@@ -1,5 +1,5 @@\n line 0\n-line 1\n+new\n line 2\n line 3\n line 4\n"
        "@@ -17,4 +17,4 @@\n line 16\n line 17\n line 18\n-line 19\n+end\n\\ No newline at end of file\n"
    ).replace("OLD", blob_id(lines)).replace("NEW", blob_id(edited))


def blob_id(lines):
    return subprocess.check_output(["git", "hash-object", "--stdin"], input=b"".join(lines)).decode().strip()


KINDS = [
    None, file(b""), file(b"a\nb\n"), file(b"a\nb\n", 0o755), file(b"a\nb"), file(b"a\r\nb\r\n"), file(b"a\rb\x0c\n"),
    file(b"caf\xe9\nb\n"), file(b"\0\1\2"), file(b"\0" + random.Random(0).randbytes(500), 0o700), link(b"a"),
    link(b"/no/such\nplace"), file(b"-- a/x\n++ b/x\n@@ -1 +1 @@\ndiff --git a/x b/x\n\\ No newline at end of file\n"),
]  # fmt: skip


def test_every_kind_of_file_becomes_every_other():
    old, new = ({}, {})
    for i, before in enumerate(KINDS):
        for j, after in enumerate(KINDS):
            old |= {f"{i}-{j}": before} if before else {}
            new |= {f"{i}-{j}": after} if after else {}
    old |= {"file": file(b"x"), "link": link(b"elsewhere"), "folder/inner": file(b"x"), "linked/inner": file(b"x")}
    new |= {"file/inner": file(b"y"), "link/inner": file(b"y"), "folder": file(b"y"), "linked": link(b"file")}
    check(old, new)


def test_odd_names_survive_and_cannot_forge_a_header():
    names = [
        "a b", " a", "a ", "a\tb", "a\nb", "a\rb", '"a"', "a\\b", "-a", "é", "\udcff", "\x1b[2J", "\u202e", "a b/b c",
        "x b/x", "dev/null", "a\n+++ b/other", "a\t2020-01-01 00:00:00", ".gitignore", ".github/x", "my.git/x",
    ]  # fmt: skip
    versions = [{}, *(dict.fromkeys(names, node) for node in KINDS[1:4] + KINDS[8:9]), {}]
    for old, new in itertools.pairwise(versions):
        assert check(old, new).decode().replace("\n", "").isprintable()


def test_what_git_keeps_for_itself_or_cannot_hold_is_left_out():
    reserved = [".git/config", "sub/.git", ".GIT/hooks/x", "git~1/config", ".git./x", ".g\u200cit/x", "a\\.git\\x"]
    old = tree_of({"same": file(b"x"), "other/.git/HEAD": file(b"x")})
    new = tree_of({name: file(b"x") for name in reserved} | {".gitmodules": link(b"x"), "empty": FOLDER})
    assert patches.between(old, new | {"same": Node("file", b"x", 0o600, 5)}) == b""


LINES = st.lists(st.sampled_from([b"a\n", b"b\n", b"c\r\n", b"\n", b"d", b" \n", *numbered(8)]), max_size=40).map(
    b"".join
)


@settings(max_examples=15, deadline=None, suppress_health_check=list(HealthCheck), database=None)
@given(st.lists(st.tuples(LINES, LINES, LINES, LINES), min_size=10, max_size=10), st.sampled_from([20_000_000, 3000]))
def test_any_edit_applies_with_or_without_the_budget_to_match_it(cases, steps):
    with mock.patch.object(patches, "_STEPS", steps):
        check(
            {str(n): file(same + old + same + end) for n, (same, old, _, end) in enumerate(cases)},
            {str(n): file(same + new + same + end[::-1]) for n, (same, _, new, end) in enumerate(cases)},
        )


def test_scattered_edits_of_a_long_file_stay_small():
    lines = numbered(10_000)
    edited = [b"edited\n" if number % 500 == 250 else line for number, line in enumerate(lines)]
    patch = check({"a": file(b"".join(lines))}, {"a": file(b"".join(edited))})
    assert (patch.count(b"\n@@ "), patch.count(b"\n-line"), patch.count(b"\n+edited")) == (20, 20, 20)


@pytest.mark.slow
def test_hostile_files_cost_a_bounded_time_and_leave_some_for_the_others():
    """difflib alone needs minutes for the first, and gigabytes for the second."""
    lines = numbered(60_000)
    old = {"alternate": file(b"".join(lines)), "blank": file(b"\n" * 20_000_000), "last": file(b"".join(lines[:99]))}
    new = {
        "alternate": file(b"other\n".join(lines)),
        "binary": file(random.Random(0).randbytes(1_200_000)),
        "blank": file(b"\n" * 20_000_001),
        "last": file(b"".join(lines[:50] + lines[51:99])),
    }
    started = time.process_time()
    patch = patches.between(old, new)
    assert time.process_time() - started < 30
    assert patch.endswith(b"@@ -48,7 +48,6 @@\n line 47\n line 48\n line 49\n-line 50\n line 51\n line 52\n line 53\n")
    del old["blank"], new["blank"]  # git takes longer over it than we do
    with mock.patch.object(patches, "_STEPS", 2_000_000):
        check(old, new)
