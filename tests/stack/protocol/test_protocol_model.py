"""Spin explores the models of the protocol, whole and less each defence. See docs/reference/protocol-model.md."""

import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

HERE = Path(__file__).parent
LUA = HERE.parents[2] / "state/lua"
MODELS = {path: path.read_text() for path in sorted(HERE.glob("*.pml"))}
TEXT = "".join(MODELS.values())
PROPERTIES = {name: path for path, text in MODELS.items() for name in re.findall(r"^ltl (\w+)", text, re.MULTILINE)}
BREAKS = {
    "fence": "never_started_twice",
    "settle": "never_started_twice",
    "token": "never_started_twice",
    "intent": "never_started_twice",
    "takeover": "never_lost",
    "undo_pop": "undone_at_most_once",
    "short_delays": "never_started_twice",
    "careful_person": "never_started_twice",
    "after": "no_intent_before_the_marker",
    "confirmation": "no_call_on_a_lost_result",
    "permit": "name_in_one_partition",
    "version": "name_in_one_partition",
    "recall_version": "name_in_one_partition",
    "fork_permit": "no_fork_outlives_an_erasure",
    "fork_mark": "no_fork_outlives_an_erasure",
    "unlist_mark": "no_fork_outlives_an_erasure",
    "loan_id": "limit_is_never_exceeded",
    "borrower_ends": "limit_is_never_exceeded",
    "repayment": "no_slot_is_left_taken",
}


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(model, folder, *options, without=0):
    shutil.copy(model, folder)
    run(folder, "spin", f"-DWITHOUT={without}", "-a", model.name)
    run(folder, "gcc", *options, "-DNOFAIR", "-DNOREDUCE", "-DMEMLIM=1024", "-o", "pan", "pan.c")
    return folder


def search(folder, name, *options):
    """pan exits with 0 whatever it finds."""
    report = run(folder, "./pan", *options, "-m100000", "-w22", "-N", name)
    assert re.search(rf"never claim\s+\+ \({name}\)", report), report
    return report


def declared(kind):
    return re.findall(r"\w+", " ".join(re.findall(rf"^mtype:{kind} = {{(.*?)}}", TEXT, re.MULTILINE | re.DOTALL)))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return cache(lambda model: build(model, tmp_path_factory.mktemp("whole"), "-O1"))


@pytest.mark.parametrize("name", PROPERTIES)
def test_a_property_holds_in_every_state(whole, name):
    report = search(whole(PROPERTIES[name]), name, "-a")
    assert "errors: 0" in report and "Full statespace search" in report, report
    assert not re.search("not completed|too small|out of memory", report), report
    # The processes loop for ever, so only their ends are never reached.
    processes = PROPERTIES[name].read_text().count("proctype ")
    assert re.findall(r'\w\.pml:\d+, state \d+, "(.*)"', report) == ["-end-"] * processes, report
    print(re.search(r"\d+ states, stored", report)[0])


@pytest.mark.parametrize(("without", "name"), BREAKS.items())
def test_a_property_fails_without_a_defence_or_an_assumption(tmp_path, without, name):
    if name == "never_lost":
        report = search(build(PROPERTIES[name], tmp_path, without=without), name, "-a")
    else:  # Breadth first, because a broken protocol has far more states. That finds no cycles.
        report = search(build(PROPERTIES[name], tmp_path, "-DBFS", without=without), name)
    assert "errors: 1" in report, report
    assert re.search(
        r"pan:1: (assertion violated .*(calls\[|second_|used\[|has_fork|place\[)|acceptance cycle)", report
    ), report


def test_every_defence_is_taken_out_and_every_property_can_fail():
    assert (set(BREAKS), set(BREAKS.values())) == (set(declared("defence")), set(PROPERTIES))


def test_the_scripts_and_functions_that_the_model_names_exist():
    scripts = [name.replace("_", "/", 1) + ".lua" for name in declared("script")]
    functions = [name.replace("_", ".", 1) for name in re.findall(r"^inline (\w+)", TEXT, re.MULTILINE)]
    library = "".join(path.read_text() for path in LUA.glob("lib/**/*.lua"))
    assert scripts and functions
    assert [name for name in scripts if not (LUA / name).exists()] == []
    assert [name for name in functions if f"function {name}(" not in library] == []
