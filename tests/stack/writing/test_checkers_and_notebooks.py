"""Real type checkers, and a real notebook's kernel."""

import subprocess
import sys
from pathlib import Path

import pytest
from jupyter_client.manager import run_kernel

TYPED = Path(__file__).with_name("typed.py").read_text()
CELL = """
from perdure import Agent, App, Client, Worker

def look_up(order: int) -> str:
    return "{}"

Worker(App([Agent("clerk", "openai:scripted", tools=[look_up])], [look_up])).start()
client = Client()
found = set(client.enqueue("look_up", dict(order=number)).result(40) for number in range(5))
print(client.submit("clerk", "Hello").result(40), *found)
"""


@pytest.mark.parametrize("checker", [("mypy", "--strict"), ("pyright", "--pythonpath", sys.executable)], ids=str)
def test_type_checkers_infer_what_returns_gives(tmp_path, monkeypatch, checker):
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # or it asks for its latest version
    (tmp_path / "typed.py").write_text(f"{TYPED}\n\nassert_type(Run.result(Run(None, ''), returns=Order), int)\n")
    done = subprocess.run([sys.executable, "-m", *checker, "typed.py"], cwd=tmp_path, capture_output=True, text=True)
    faulted = {int(line.split(":")[1]) for line in done.stdout.splitlines() if "error:" in line}
    assert faulted == {TYPED.count("\n") + 3}, done.stdout + done.stderr


def test_a_notebooks_cell_can_be_changed_and_run_again(site, monkeypatch):
    site.model(lambda request: "Hi.")
    monkeypatch.setenv("PERDURE_URL", site.url)
    with run_kernel() as kernel:
        for answer in ("teapot", "kettle"):
            shown = []
            reply = kernel.execute_interactive(CELL.format(answer), timeout=90, output_hook=shown.append)
            assert reply["content"]["status"] == "ok", reply["content"]
            assert "".join(each["content"].get("text", "") for each in shown) == f"Hi. {answer}\n"
