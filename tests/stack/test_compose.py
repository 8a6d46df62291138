"""compose.yaml and the Dockerfile, as far as they can be tested with no Docker engine."""

import json
import os
import re
import shlex
import shutil
import stat
import subprocess
import sys
import tomllib
from pathlib import Path

import yaml

from support import network, programs
from support.programs import ROOT

COMPOSE = ("docker-compose", "--file", ROOT / "compose.yaml", "--env-file")
GUIDE = ROOT / "docs/guides/deployment.md"
ALWAYS = {"redis", "worker", "server", "prometheus", "grafana"}


def resolve(*flags):
    programs.run(ROOT / "scripts/compose-env")
    Path("resolved.yaml").write_text(programs.run(*COMPOSE, Path(".env").resolve(), *flags, "config"))
    return yaml.safe_load(Path("resolved.yaml").read_text())["services"]


def stages():
    """The Dockerfile's instructions, each as its words, by the name of their stage. The last stage has none."""
    found = {}
    for line in (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines():
        if words := shlex.split(line, comments=True):
            if words[0] == "FROM":
                stage = found[words[3] if words[2:] else None] = []
            stage.append(words)
    return found


def test_it_refuses_to_start_without_secrets_and_keeps_those_it_has(tmp_path):
    Path(".env").write_text("MODEL=a:b")
    refused = subprocess.run([*COMPOSE, tmp_path / ".env", "config"], capture_output=True, text=True)
    assert (refused.returncode != 0, "run scripts/compose-env" in refused.stderr) == (True, True)
    Path(".env").unlink()
    first, second = (programs.run(ROOT / "scripts/compose-env") and Path(".env").read_text() for _ in "12")
    assert (first, len({line.partition("=")[2] for line in first.split()})) == (second, 4)
    assert stat.S_IMODE(os.stat(".env").st_mode) == 0o600


def test_ports_are_on_loopback_and_every_service_is_checked():
    services = resolve("--profile", "cluster")
    assert {name for name, service in services.items() if "profiles" not in service} == ALWAYS
    del services["form-cluster"]  # it exits
    for service in services.values():
        assert service["healthcheck"]["test"]
        for port in service.get("ports", ()):
            assert port.startswith("127.0.0.1:") if isinstance(port, str) else port["host_ip"] == "127.0.0.1"
    worker = services["worker"]
    assert not worker.keys() & {"ports", "container_name"}, "either would keep it from scaling"
    drain = worker["command"][worker["command"].index("--drain") + 1]
    assert int(worker["stop_grace_period"].removesuffix("s")) >= int(drain) + 5


def test_the_files_that_the_image_copies_make_a_whole_package(tmp_path):
    instructions = stages()["base"]
    assert [words[1] for words in instructions if words[0] == "USER"] == ["10001"]
    for _, *sources, target in (words for words in instructions if words[0] == "COPY"):
        (folder := tmp_path / target.lstrip("/")).mkdir(parents=True, exist_ok=True)
        for source in sources:
            assert f"!{source}" in (ROOT / ".dockerignore").read_text().split()
            copy = (
                shutil.copy if (ROOT / source).is_file() else lambda *paths: shutil.copytree(*paths, dirs_exist_ok=True)
            )
            copy(ROOT / source, folder)
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--target", "installed"]
    programs.run(sys.executable, "-m", "pip", "install", *flags, "./src")
    for folder in ("state", "producers", "consumers", "ops"):
        shipped = {
            path.relative_to(ROOT)
            for path in (ROOT / folder).rglob("*.*")
            if not {"monitoring", "__pycache__"} & set(path.parts)
        }
        assert {path for path in shipped if not (tmp_path / "installed/perdure" / path).exists()} == set()


def test_the_coding_target_adds_what_the_harnesses_need_and_is_not_the_default():
    found = stages()
    assert list(found.items())[-1] == (None, [["FROM", "base"]])
    assert (found["coding"][0][1], found["coding"][-1]) == ("base", ["USER", "10001"])
    words = {word for instruction in found["base"] + found["coding"] for word in instruction}
    assert {"bubblewrap", "git"} <= words
    extras = {extra for word in words if word.startswith("/src[") for extra in word[5:-1].split(",")}
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert extras == declared.keys() - {"bedrock", "dev", "google", "groq", "mistral", "sql"}

    tested = json.loads((ROOT / "tests/consumers/harnesses/conformance/package.json").read_text())["dependencies"]
    assert found["node"][0][1] == f"node:{tested['node'].partition('.')[0]}-slim"
    named = re.findall(r"(@[\w/-]+)@([\d.]+)", GUIDE.read_text())
    assert named and set(named) <= tested.items()


def test_compose_takes_the_override_that_the_docs_give_for_coding_agents():
    Path("override.yaml").write_text(re.search(r"```yaml\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1])
    services = resolve("--file", Path("override.yaml").resolve())
    assert ["ARG", f"{next(iter(services['worker']['build']['args']))}="] in stages()[
        services["worker"]["build"]["target"]
    ]
    assert [name for name, service in services.items() if "security_opt" in service] == ["worker"]


def test_its_services_work_together_as_local_processes():
    resolve()
    network.run_apart(Path(__file__).with_name("compose_locally.py"), "resolved.yaml", "single")


def test_so_does_its_cluster_with_the_settings_that_the_docs_give():
    Path(".env").write_text(re.search(r"COMPOSE_PROFILES=[^`]*", (ROOT / "docs/guides/cluster.md").read_text())[0])
    resolve("--profile", "cluster")
    network.run_apart(Path(__file__).with_name("compose_locally.py"), "resolved.yaml", "cluster")
