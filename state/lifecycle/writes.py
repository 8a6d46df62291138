"""Send the raw writes of a restore, an import or a key rotation to Redis, a page at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

from perdure.state.model.snapshot import Write
from perdure.state.redis.scripts import Call

_PAGE_WRITES, _PAGE_BYTES = 1000, 4 * 1024 * 1024


def pages(writes: Iterable[Write]) -> Iterator[tuple[list[Write], int, bool]]:
    """Each page, how many entries the pages before it held, and whether it is the last."""
    page: list[Write] = []
    size = entries = 0
    for write in writes:
        if len(page) == _PAGE_WRITES or size > _PAGE_BYTES:
            yield page, entries, False
            page, size, entries = [], 0, entries + sum(each[0] == b"XADD" for each in page)
        page.append(write)
        size += sum(map(len, write))
    yield page, entries, True


def writing(script: str, writes: list[Write], **named: Any) -> Call[Any]:
    call: Call[Any] = Call(script, lambda reply: reply, writes=2, **named)
    call.arguments += [part for write in writes for part in (b"%d" % len(write), *write)]
    return call
