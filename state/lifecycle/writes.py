"""Send the raw writes of a restore, an import, an erasure or a key rotation to Redis, a page at a time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from perdure.state.model.snapshot import Write
from perdure.state.redis.scripts import Call, script

_PAGE_WRITES, _PAGE_BYTES = 400, 2 * 1024 * 1024


class Page(NamedTuple):
    writes: list[Write]
    offset: int
    """How many journal entries the pages before it held."""
    is_last: bool


def pages(writes: Iterable[Write]) -> Iterator[Page]:
    page: list[Write] = []
    size = entries = 0
    for write in writes:
        if len(page) == _PAGE_WRITES or size > _PAGE_BYTES:
            yield Page(page, entries, False)
            page, size, entries = [], 0, entries + sum(command == b"XADD" for command, *_ in page)
        page.append(write)
        size += sum(map(len, write))
    yield Page(page, entries, True)


@script("lifecycle.write")
def write(page: list[Write]) -> Call[None]: ...
