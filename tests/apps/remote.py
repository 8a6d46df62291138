import json
import os

from perdure import App, Retry
from perdure.workspaces import SSH
from support import ledger, sandboxes

ROOT = os.path.join(os.environ["TEST_FOLDER"], "sandboxes")


class Stalling(sandboxes.Snapshots):
    """Once the file `stall` is in a snapshot, it waits before it gives the id."""

    async def snapshot(self, name):
        snapshot = await super().snapshot(name)
        if (self.root / name / "files/stall").exists():
            ledger.write("saved")
            await ledger.await_gate()
        return snapshot


kinds = {"machine": Stalling(ROOT), "folder": sandboxes.FolderSnapshots(ROOT)}
if "TEST_SSH" in os.environ:
    kinds["a"] = SSH(**json.loads(os.environ["TEST_SSH"]))
app = App(sandboxes.agent(name, workspace, retry=Retry(delay=0.01)) for name, workspace in kinds.items())
