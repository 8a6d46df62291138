"""The scripts as Redis gets them."""

import graphlib
import re

import pytest

from perdure import StoreError
from perdure.state.lifecycle import erasure, importing, key_rotation, migrations  # noqa: F401  (they declare stubs)
from perdure.state.queries import access, attention, live, memos  # noqa: F401
from perdure.state.redis import bundler
from perdure.state.redis.scripts import STUBS
from support.programs import ROOT

LUA = ROOT / "state/lua"
MODULES = {".".join(path.relative_to(LUA).with_suffix("").parts): path for path in LUA.rglob("*.lua")}
SCRIPTS = sorted(name for name in MODULES if not name.startswith(("lib.", "declared.")))


def test_every_script_has_a_stub_and_says_whether_it_writes():
    assert sorted(STUBS) == SCRIPTS
    assert {bundler.flags(name) for name in SCRIPTS} == {"#!lua", "#!lua flags=allow-oom", "#!lua flags=no-writes"}


def test_modules_follow_the_bundlers_rules_and_require_each_other_one_way():
    requires = {}
    for name, path in MODULES.items():
        code = re.sub(r"--.*", "", path.read_text())
        found = dict(re.findall(r"(?m)^local (\w+) = require\('([\w.]+\.\1)'\)$", code))
        assert len(found) == code.count("require("), name
        body = re.sub(r"(?m)^local \w+ = require.*|'[^'\n]*'|\"[^\"\n]*\"", "", code)
        assert [each for each in found if re.search(rf"(?<![\w.]){each}\b(?!\.| =)", body)] == [], name
        requires[name] = found.values()
    graphlib.TopologicalSorter(requires).prepare()
    names = [name.rpartition(".")[2] for name in MODULES if name not in SCRIPTS]
    assert len(names) == len(set(names))


def test_no_function_is_within_a_hundred_locals_of_the_limit(site):
    spare = "local " + ", ".join(f"spare{number}" for number in range(100)) + "; "
    for name in SCRIPTS:
        padded, functions = re.subn(r"\bfunction\b[ \w.]*\([^)]*\)", lambda f: f"{f[0]} {spare}", bundler.bundle(name))
        assert functions > 5
        site.raw.script_load(spare + padded)


def test_a_script_holds_only_what_it_can_reach():
    assert "function stopping.wind_down" in bundler.bundle("worker.commit")
    assert "function keys.retention" not in bundler.bundle("worker.commit")
    assert "stopping" not in bundler.bundle("client.submit")


def line_with(module, text):
    (number,) = (n for n, line in enumerate(MODULES[module].read_text().splitlines(), 1) if text in line)
    return f"({module.replace('.', '/')}.lua:{number})"


@pytest.mark.parametrize("count", [1, 3], ids=["alone", "grouped"])
def test_a_failed_command_is_named_by_its_file_and_line(site, count):
    site.raw.set(site.key("active"), "not a sorted set")
    with pytest.raises(StoreError, match="WRONGTYPE") as raised:
        site.client.submit_many("t", [{}] * count, batch="b")
    assert line_with("lib.core.indexes", "'ZADD', key, score" if count == 1 else "'ZADD', key, unpack") in str(
        raised.value
    )
    site.raw.flushall()


def test_a_lua_error_is_named_by_its_file_and_line(site):
    site.raw.hset(site.key("meta"), "format", 1)
    site.raw.zadd(site.key("actions"), {"{}\n": 1})
    site.raw.sadd(site.key("queues"), site.key("queue", "perdure.default"))
    with pytest.raises(StoreError, match="arithmetic") as raised:
        site.admin.pause("default")
    assert line_with("lib.core.actions", ".serial + 1") in str(raised.value)
