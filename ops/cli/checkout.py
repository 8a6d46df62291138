"""Write a workspace's files to a folder of the operator's. A model chose their names and contents."""

import os
from pathlib import Path

from perdure.consumers.workspaces.disk import Disk
from perdure.producers.patches import folded, is_reserved, quoted
from perdure.state.common.errors import InvalidInput
from perdure.state.model.trees import FOLDER, Tree


def without_repositories(tree: Tree) -> tuple[Tree, list[str]]:
    """The rest of the tree, and the outermost paths that were left out.

    A repository's config and hooks name commands, which even the `git status` of a shell's prompt runs.
    """
    names = set(map(folded, tree))

    def marks_a_bare_repository(path: str) -> bool:
        folder, slash, name = folded(path).rpartition("/")
        beside = folder + slash
        return name == "head" and ({f"{beside}objects", f"{beside}refs"} <= names or f"{beside}commondir" in names)

    unsafe = {
        path
        for path, node in tree.items()
        if is_reserved(path, node) or (node != FOLDER and marks_a_bare_repository(path))
    }
    outermost = sorted(path for path in unsafe if path.rpartition("/")[0] not in unsafe)
    return {path: node for path, node in tree.items() if path not in unsafe}, outermost


def write(tree: Tree, folder: Path) -> None:
    """Links are made, and never followed."""
    shown = quoted(str(folder))
    try:
        if folder.is_symlink():
            raise InvalidInput(f"{shown} is a link. Name a new or an empty folder.")
        folder.mkdir(parents=True, exist_ok=True)
        if os.listdir(folder):
            raise InvalidInput(f"{shown} is not empty, and nothing is overwritten. Name a new or an empty folder.")
    except OSError as error:
        raise InvalidInput(f"{shown} cannot be used ({error.strerror}). Name a new or an empty folder.") from None
    try:
        Disk(str(folder)).write(tree)
    except OSError as error:
        raise InvalidInput(f"The copy in {shown} is incomplete: {error}. Remove it, and try another folder.") from None
