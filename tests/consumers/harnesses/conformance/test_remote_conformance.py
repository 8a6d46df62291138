"""The public tests of a `RemoteWorkspace` pass for sound implementations, and fail for broken ones."""

import os
import shutil

import pytest
from docs.test_docs import ROOT, examples

from perdure import Transient
from perdure.testing import RemoteWorkspaceTests
from perdure.workspaces import SSH
from support.sandboxes import Folders, Snapshots
from support.sshd import sshd_fixture  # noqa: F401


class TestSSH(RemoteWorkspaceTests):
    @pytest.fixture(autouse=True)
    def server(self, sshd):
        self.sshd = sshd

    def workspace(self):
        return SSH(**self.sshd.options(self.sshd.folder / "it's $(a) folder"))

    async def interrupt(self):
        self.sshd.cut_connections()


class TestSnapshots(RemoteWorkspaceTests):
    def workspace(self):
        return Snapshots(os.getcwd())


def test_the_example_in_the_docs_passes():
    exec(examples(ROOT / "docs/reference/remote-workspaces.md")[-1], scope := {})
    scope["TestFolders"]().test_perdure_can_read_write_and_list_files()
    assert os.listdir("sandboxes") == []


class Forgetful(Folders):
    async def open(self, name):
        await self.delete(name)
        await super().open(name)


class Shared(Folders):
    async def open(self, name):
        await super().open("all")

    async def execute(self, name, *rest):
        return await super().execute("all", *rest)


class Repeating(Folders):
    async def execute(self, name, command, input, on_output):
        return await super().execute(name, command, input, on_output) and await super().execute(name, command, "", len)


class Unquoted(Folders):
    async def execute(self, name, command, *rest):
        return await super().execute(name, f'bash -c "{command}"', *rest)


class Truncating(Folders):
    async def execute(self, name, command, input, on_output):
        return await super().execute(name, command, input[:1_000_000], on_output)


class Buffering(Folders):
    async def execute(self, name, command, input, on_output):
        code = await super().execute(name, command, input, (texts := []).append)
        on_output("".join(texts))
        return code


class WithoutTar(Folders):
    async def execute(self, name, command, *rest):
        return await super().execute(name, f"tar() {{ false; }}\n{command}", *rest)


class Blind(Folders):
    """As if each command had a container of its own."""

    async def execute(self, name, command, *rest):
        return await super().execute(name, f"grep() {{ false; }}\n{command}", *rest)


class Hopeful(Folders):
    """Takes every lost connection for one before the start."""

    async def execute(self, name, command, *rest):
        code = await super().execute(name, command.replace("sleep 2", "sleep 0.2; exit 9"), *rest)
        if code == 9:
            raise Transient
        return code


class Hoarding(Folders):
    async def delete(self, name):
        pass


class Merging(Snapshots):
    async def restore(self, name, snapshot):
        (place := self.root / name / "files/link").unlink(missing_ok=True)
        shutil.copytree(self.root / "snapshots" / snapshot.split()[-1], place.parents[1], True, dirs_exist_ok=True)


class Private(Snapshots):
    async def snapshot(self, name):
        return f"{name} {await super().snapshot(name)}"

    async def restore(self, name, snapshot):
        if snapshot.startswith(name):
            await super().restore(name, snapshot)


BROKEN = [
    (Forgetful, "a_sandbox_is_found_again_by_its_name", "open must find"),
    (Shared, "sandboxes_do_not_share_files", "its own working folder"),
    (Repeating, "a_command_runs_once_in_bash_and_gives_its_exit_code", "must not repeat"),
    (Unquoted, "a_command_runs_once_in_bash_and_gives_its_exit_code", "the command as it is"),
    (Truncating, "input_and_output_arrive_whole", "all input"),
    (Buffering, "output_streams_while_another_command_can_run", "as it is printed"),
    (WithoutTar, "perdure_can_read_write_and_list_files", "empty file"),
    (Blind, "perdure_can_stop_a_command", "must end"),
    (Blind, "another_worker_ends_a_command_that_was_left_running", "each other's processes"),
    (Hopeful, "a_lost_connection_is_an_error_and_is_opened_again", "must not raise Transient"),
    (Hoarding, "a_deleted_sandbox_is_gone", "must remove the files"),
    (Merging, "restore_undoes_every_change", "exactly"),
    (Private, "a_snapshot_can_be_restored_into_a_fork", "another sandbox's snapshot"),
]


@pytest.mark.parametrize(("kind", "test", "message"), BROKEN)
def test_a_broken_implementation_fails(kind, test, message, tmp_path):
    class Suite(RemoteWorkspaceTests):
        patience = 0.5 if kind is Buffering else 60

        def workspace(self):
            return kind(tmp_path)

        async def interrupt(self):
            """Hopeful loses its connection by itself."""

    with pytest.raises(Exception, match=message):
        getattr(Suite(), f"test_{test}")()


def test_every_test_is_shown_to_fail():
    assert {f"test_{test}" for _, test, _ in BROKEN} == {n for n in dir(RemoteWorkspaceTests) if n.startswith("test_")}
