"""A session against a real model behind a real server. `make test-real-model` provides the server program."""

import os
import subprocess
import urllib.request
from contextlib import suppress

import pytest

from support import eventually
from support.server import die_with_parent, free_port

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
APP = f"""
from perdure import Agent, App

settings = {{"max_tokens": 120, "temperature": 0}}
app = App([Agent("chat", "openai-chat:{MODEL}", instructions="You are helpful.", model_settings=settings)])
"""
_FOR_DOWNLOADS = ("HF_HUB_", "HF_ENDPOINT", "SSL_CERT_", "REQUESTS_CA_BUNDLE")


@pytest.fixture
def model_server(outer_env):
    program, port = outer_env["MODEL_SERVER"], free_port()
    env = os.environ | {name: value for name, value in outer_env.items() if name.startswith(_FOR_DOWNLOADS)}
    env["HF_HOME"] = os.path.join(os.path.dirname(program), "..", "models")
    command = [program, "serve", MODEL, "--host", "127.0.0.1", "--port", str(port)]
    server = subprocess.Popen(command, env=env, preexec_fn=die_with_parent)

    def answers():
        assert server.poll() is None, "The model server ended."
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
            return True

    try:
        eventually(answers, timeout=600)
        os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{port}/v1", OPENAI_API_KEY="dummy")
        yield
    finally:
        server.kill()
        server.wait()


@pytest.mark.real_model
@pytest.mark.timeout(1200)
def test_a_session_with_a_real_model_survives_a_worker_kill(site, model_server, tmp_path):
    (tmp_path / "real.py").write_text(APP)
    prompts = ["My name is Ada. Say hello.", "Write a long story about a lighthouse.", "What is my name?"]
    doomed = site.start("worker", "real:app", "--lease", 2)
    first, second, third = runs = [site.client.submit("chat", prompt, session="s") for prompt in prompts]
    first.result(300)
    eventually(lambda: second.info().steps[0].output, "the second answer to be under way", timeout=300)
    doomed.kill()
    site.start("worker", "real:app")

    answers = [run.result(300) for run in runs]
    assert all(answer.strip() for answer in answers)
    assert [message.content for message in site.client.session("s").messages()] == [
        text for exchange in zip(prompts, answers, strict=True) for text in exchange
    ]
    assert [len(site.events(run, "intent")) for run in runs] == [1, 2, 1]
    assert site.events(second, "aborted")[0].extra
    tokens = [site.events(run, "marker")[0].data["response"]["usage"]["input_tokens"] for run in (first, second, third)]
    assert tokens[0] < tokens[1] < tokens[2], "each request carries the turns before it"
    for run in runs:
        print(site.cli("show", run.id).out)
