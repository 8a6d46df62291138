import json
import os
from pathlib import Path

from perdure import App, Retry
from perdure.workspaces import SSH
from support import ledger, sandboxes

OPTIONS = json.loads(os.environ["TEST_SSH"])


class Machine(sandboxes.Copying, SSH):
    """The server is this machine. Once the file `stall` is in a snapshot, it waits before it gives the id."""

    root = Path(OPTIONS["folder"])

    async def snapshot(self, name):
        snapshot = await super().snapshot(name)
        if (self.root / name / "files/stall").exists():
            ledger.write("saved")
            await ledger.await_gate()
        return snapshot


class Folder(Machine):
    saved = "files"


kinds = {"a": SSH, "machine": Machine, "folder": Folder}
app = App(sandboxes.agent(name, kind(**OPTIONS), retry=Retry(delay=0.01)) for name, kind in kinds.items())
