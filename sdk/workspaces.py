"""Where an agent's files are, and where its commands run."""

from perdure.consumers.workspaces.base import CommandResult, Files, PathInfo, Workspace
from perdure.consumers.workspaces.git import Git
from perdure.consumers.workspaces.local import Local
from perdure.consumers.workspaces.remote.base import RemoteWorkspace
from perdure.consumers.workspaces.remote.ssh import SSH
from perdure.consumers.workspaces.sandbox import Sandbox
from perdure.consumers.workspaces.virtual import Virtual

__all__ = [
    "SSH",
    "CommandResult",
    "Files",
    "Git",
    "Local",
    "PathInfo",
    "RemoteWorkspace",
    "Sandbox",
    "Virtual",
    "Workspace",
]
