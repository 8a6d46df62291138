"""An OpenSSH server of the test's own, on loopback, with its own keys, configuration and home folder."""

import json
import os
import pwd
import shutil
import subprocess
from contextlib import suppress

import psutil
import pytest

from support import eventually, ledger
from support.server import die_with_parent, free_port


def new_key(path):
    """Returns the public key."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()


class Sshd:
    def __init__(self, folder, *settings):
        self.folder, self.port, self._settings = folder, free_port(), settings
        (folder / "home").mkdir(parents=True)
        (folder / "authorized").write_text(new_key(folder / "client"))
        (folder / "known_hosts").write_text(f"[127.0.0.1]:* {new_key(folder / 'host')}")

    def options(self, folder):
        """For `SSH`, as JSON data."""
        return {
            "host": "127.0.0.1",
            "port": self.port,
            "user": pwd.getpwuid(os.getuid()).pw_name,
            "key": str(self.folder / "client"),
            "known_hosts": str(self.folder / "known_hosts"),
            "folder": str(folder),
        }

    def worker(self, site):
        """Start `perdure worker` with sandboxes on this server."""
        options = json.dumps(self.options(site.folder / "sandboxes"))
        return site.worker("--processes", 1, "--lease", 1, app="remote", TEST_SSH=options)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "Run these tests with `make test-harnesses`."
        if os.getuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # as root it needs this empty folder, which its service would make
        settings = [
            *self._settings,
            f"ListenAddress 127.0.0.1:{self.port}",
            f"HostKey {self.folder}/host",
            f"AuthorizedKeysFile {self.folder}/authorized",
            f"SetEnv HOME={self.folder}/home",
            "AuthenticationMethods publickey",
            *("PidFile none", "StrictModes no", "UsePAM no", "PermitUserRC no", "DisableForwarding yes"),
        ]
        (self.folder / "config").write_text("\n".join(settings) + "\n")
        (log := self.folder / "log").write_text("")
        arguments = [program, "-D", "-f", self.folder / "config", "-E", log]
        self._process = subprocess.Popen(arguments, env={}, preexec_fn=die_with_parent)
        eventually(lambda: "Server listening" in log.read_text() or self._process.poll() is not None)
        assert self._process.poll() is None, log.read_text()

    def stop(self):
        if self._process.poll() is None:
            self.cut_connections()
            self._process.kill()
            self._process.wait()

    def cut_connections(self):
        """Their commands go on."""
        for child in psutil.Process(self._process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if child.name().startswith("sshd"):
                    child.kill()

    def logins(self):
        return (self.folder / "log").read_text().count("Accepted publickey")


@pytest.fixture(name="sshd")
def sshd_fixture(tmp_path):
    with Sshd(tmp_path / "sshd") as server:
        yield server
        ledger.open_gate()
