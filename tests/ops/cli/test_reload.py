"""`perdure worker --reload`."""

import os
import signal

import pytest

from support import eventually, ledger

pytestmark = pytest.mark.slow

SOURCE = """
from perdure import App
from support import ledger

def version(waits: bool = False):
    ledger.write("call")
    if waits:
        ledger.pass_gate()
    return {}

app = App(tasks=[version])
"""


def save(file, version):
    """As an editor does, and within one second of the last time."""
    file.with_suffix(".tmp").write_text(SOURCE.format(version))
    os.utime(file.with_suffix(".tmp"), (1e9, 1e9))
    file.with_suffix(".tmp").replace(file)


def test_a_change_drains_the_worker_and_broken_code_waits_for_its_fix(site):
    save(file := site.folder / "shop.py", 1)
    command = site.start("worker", "shop:app", "--reload").wait_for_log("is ready")
    running = site.client.enqueue("version", {"waits": True})
    eventually(ledger.count)
    save(file, "(")
    command.wait_for_log("takes no more steps")
    save(file, ")")
    queued = site.client.enqueue("version")
    ledger.open_gate()
    assert "shop.py, line" in command.wait_for_log("starts again when a file changes").err
    save(file, 2)
    assert (running.result(40), queued.result(40), ledger.count()) == (1, 2, 2)
    assert "Traceback" not in command.err


def test_an_app_outside_the_current_folder_is_watched_too(site, tmp_path_factory):
    (package := tmp_path_factory.mktemp("elsewhere") / "shop").mkdir()
    save(package / "agents.py", 1)
    path = os.pathsep.join([str(package.parent), os.environ["PYTHONPATH"]])
    site.start("worker", "--reload", PERDURE_APP="shop.agents:app", PYTHONPATH=path).wait_for_log("is ready")
    save(package / "agents.py", 2)
    eventually(lambda: site.client.enqueue("version").result(40) == 2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_one_signal_to_the_group_lets_running_steps_finish(site, number):
    save(site.folder / "shop.py", 1)
    command = site.start("worker", "shop:app", "--reload").wait_for_log("is ready")
    run = site.client.enqueue("version", {"waits": True})
    eventually(ledger.count)
    command.signal_all(number)
    command.wait_for_log("takes no more steps")
    ledger.open_gate()
    assert (command.wait().code, run.result(0)) == (0, 1)


def test_the_worker_does_not_outlive_it(site):
    save(site.folder / "shop.py", 1)
    command = site.start("worker", "shop:app", "--reload").wait_for_log("is ready")
    (worker,) = command.children()
    command.kill()
    eventually(lambda: not worker.is_running() or worker.status() == "zombie")


@pytest.mark.parametrize(("flags", "fix"), [((), "No app was named"), (("shop:app", "--burst"), "Leave out --burst")])
def test_what_no_change_could_fix_is_refused(site, flags, fix):
    assert fix in site.cli("worker", *flags, "--reload", code=1).err
