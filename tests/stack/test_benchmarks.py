"""CI runs no benchmark, but each must still load, and the apps that reach into private code must still work."""

import os
import sys

from support import programs

PATH = os.pathsep.join(str(programs.ROOT / folder) for folder in ("tests", "benchmarks"))


def test_every_benchmark_loads():
    code = "import run; print(sum(callable(__import__(name).main) for name in run.NAMES) == len(run.NAMES))"
    assert programs.run(sys.executable, "-c", code, env={**os.environ, "PYTHONPATH": PATH}) == "True\n"


def test_the_timed_model_answers(site):
    site.start("worker", "stub_agents:app", PYTHONPATH=PATH).wait_for_log("is ready")
    assert len(site.client.submit("talker", "Talk.").result(60).split()) == 200
