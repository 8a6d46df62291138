"""A cluster's partitions get their namespace's settings from the first, which the first write fixes."""

from perdure.state.redis.scripts import Call, script


@script("partitions.open")
def open_namespace(*, any_layout: bool = True) -> Call[str]:
    """For the first partition. Returns the settings."""


@script("partitions.settings")
def settings(*, any_layout: bool = True) -> Call[str]:
    """For the first partition. Empty if nothing was ever written."""


@script("partitions.adopt")
def adopt(settings: str, *, any_layout: bool = True, any_key: bool = True) -> Call[None]:
    """It changes nothing if the partition has these settings, or later ones."""
