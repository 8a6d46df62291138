"""The releases, and where the code of each is installed."""

import io
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Version:
    name: str
    commit: str | None = None

    @property
    def folder(self):
        """None for today's code, which is the one in the virtual environment."""
        return self.commit and ROOT / f".venv-{self.name}" / self.commit


RELEASES = [
    Version("release-1", "722c8c6cf4b09646109d8225c91c3a416ab4901c"),
]  # fmt: skip
TODAY = Version("today")


class NotInstalled(Exception):
    pass


def install(release):
    if release.folder.exists():
        return
    archive = subprocess.run(["git", "-C", ROOT, "archive", release.commit], capture_output=True)
    if archive.returncode:
        raise NotInstalled(
            f"These tests run the code of {release.name}, and this clone lacks its commit {release.commit}. "
            f"Get the whole history with `git fetch --unshallow`. git said: {archive.stderr.decode().strip()}"
        )
    release.folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=release.folder.parent) as scratch:
        source, target = Path(scratch, "source"), Path(scratch, "target")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)  # Python 3.11.4 and later
            files.extractall(source)
        pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation"]
        done = subprocess.run([*pip, "--target", target, source], capture_output=True, text=True)
        if done.returncode:
            raise NotInstalled(f"pip could not install {release.name}:\n{done.stdout}{done.stderr}")
        target.rename(release.folder)  # last, so that half an install is never used


def loaded():
    """The name of the version that this process runs, by where its modules came from."""
    modules = [module for name, module in sys.modules.copy().items() if name.partition(".")[0] == "perdure"]
    files = [module.__file__ for module in modules if getattr(module, "__file__", None)]
    names = {next((r.name for r in RELEASES if file.startswith(f"{r.folder}/")), TODAY.name) for file in files}
    assert len(names) == 1, f"This process has modules of {sorted(names)}"
    return names.pop()
