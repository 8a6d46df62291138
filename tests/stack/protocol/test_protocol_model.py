"""Spin explores the model of the protocol, whole and with each defence taken out. See docs/protocol-model.md."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

MODEL = Path(__file__).with_name("protocol.pml")
LUA = MODEL.parents[3] / "state/lua"
PROPERTIES = re.findall(r"^ltl (\w+)", MODEL.read_text(), re.MULTILINE)
BREAKS = {
    "fence": "never_started_twice",
    "settle": "never_started_twice",
    "token": "never_started_twice",
    "intent": "never_started_twice",
    "takeover": "never_lost",
    "undo_pop": "undone_at_most_once",
    "short_delays": "never_started_twice",
    "careful_person": "never_started_twice",
}


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(folder, *options, without=0):
    shutil.copy(MODEL, folder)
    run(folder, "spin", f"-DWITHOUT={without}", "-a", MODEL.name)
    run(folder, "gcc", *options, "-DNOFAIR", "-DNOREDUCE", "-DMEMLIM=1024", "-o", "pan", "pan.c")
    return folder


def search(folder, name, *options):
    """pan exits with 0 whatever it finds."""
    report = run(folder, "./pan", *options, "-m100000", "-w22", "-N", name)
    assert re.search(rf"never claim\s+\+ \({name}\)", report), report
    return report


def declared(kind):
    return re.findall(r"\w+", re.search(rf"^mtype:{kind} = {{(.*?)}}", MODEL.read_text(), re.MULTILINE | re.DOTALL)[1])


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return build(tmp_path_factory.mktemp("whole"), "-O1")


@pytest.mark.parametrize("name", PROPERTIES)
def test_a_property_holds_in_every_state(whole, name):
    report = search(whole, name, "-a")
    assert "errors: 0" in report and "Full statespace search" in report, report
    assert not re.search("not completed|too small|out of memory", report), report
    # The processes loop for ever, so only their ends are never reached.
    assert re.findall(r'protocol\.pml:\d+, state \d+, "(.*)"', report) == ["-end-"] * 3, report
    print(re.search(r"\d+ states, stored", report)[0])


@pytest.mark.parametrize(("without", "name"), BREAKS.items())
def test_a_property_fails_without_a_defence_or_an_assumption(tmp_path, without, name):
    if name == "never_lost":
        report = search(build(tmp_path, without=without), name, "-a")
    else:  # Breadth first, because a broken protocol has far more states. That finds no cycles.
        report = search(build(tmp_path, "-DBFS", without=without), name)
    assert "errors: 1" in report, report
    assert re.search(r"pan:1: (assertion violated .*calls\[|acceptance cycle)", report), report


def test_every_defence_is_taken_out_and_every_property_can_fail():
    assert (set(BREAKS), set(BREAKS.values())) == (set(declared("defence")), set(PROPERTIES))


def test_the_scripts_and_functions_that_the_model_names_exist():
    scripts = [name.replace("_", "/", 1) + ".lua" for name in declared("script")]
    functions = [name.replace("_", ".", 1) for name in re.findall(r"^inline (\w+)", MODEL.read_text(), re.MULTILINE)]
    library = "".join(path.read_text() for path in LUA.glob("lib/**/*.lua"))
    assert scripts and functions
    assert [name for name in scripts if not (LUA / name).exists()] == []
    assert [name for name in functions if f"function {name}(" not in library] == []
