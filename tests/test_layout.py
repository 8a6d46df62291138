"""The folders stay small, and the tests mirror the source."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MOST_FILES = 25
NOT_MIRRORS = {"apps", "chaos", "cluster", "docs", "formats", "providers", "recordings", "releases", "stack", "support"}
# A suite for its parent folder that needs programs from npm, and so has a make target of its own.
SEPARATE_SUITE = Path("consumers/harnesses/conformance")


def folders(top):
    """Those that hold files. One with only a cache in it is left over from another commit."""
    return {path.parent for path in top.rglob("*") if path.is_file() and "__pycache__" not in path.parts}


@pytest.mark.parametrize("top", ["consumers", "ops", "producers", "sdk", "state"])
def test_no_source_folder_has_too_many_files(top):
    sizes = {str(each.relative_to(ROOT)): sum(map(Path.is_file, each.iterdir())) for each in folders(ROOT / top)}
    assert sizes
    assert {name: size for name, size in sizes.items() if size > MOST_FILES} == {}


def test_every_test_folder_mirrors_a_source_folder():
    found = {each.relative_to(ROOT / "tests") for each in folders(ROOT / "tests")} - {Path(), SEPARATE_SUITE}
    mirrors = {each for each in found if each.parts[0] not in NOT_MIRRORS}
    assert mirrors
    assert {each for each in mirrors if not (ROOT / each).is_dir()} == set()
