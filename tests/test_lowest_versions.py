"""`make test-lowest` installs what pyproject.toml allows at the lowest. `make constraints-lowest` repairs that."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]


def test_every_lower_bound_is_the_version_that_is_tested():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    # What only `make test-harnesses` installs is tested at one version, which must then be its bound.
    files = (ROOT / name for name in ("constraints.txt", "constraints-lowest.txt"))
    pins = dict(line.split("==") for file in files for line in file.read_text().split())
    bounds = {
        (canonicalize_name(requirement.name), Version(bound.version).release)
        for group in groups
        for requirement in map(Requirement, group)
        for bound in requirement.specifier
        if bound.operator == ">="
    }
    assert bounds
    # The first release of a series may be withdrawn, or ruled out by another dependency.
    assert {(name, Version(pins.get(name, "0")).release[: len(bound)]) for name, bound in bounds} == bounds
