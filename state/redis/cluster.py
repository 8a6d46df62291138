"""Find the primary of a Redis Cluster that has each partition, and notice when that changes."""

import re
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlencode

import redis

from perdure.state.common.errors import InvalidInput
from perdure.state.redis import partitions, urls
from perdure.state.redis.urls import Address

SCHEMES = ("redis+cluster://", "rediss+cluster://")

_URL = re.compile(r"(rediss?)\+cluster://([^/?#]*@)?([^/?#@]+)(/[^?#]*)?(?:\?([^#]*))?")
_ASK_SECONDS, _FRESH_SECONDS = 1.0, 0.05


class Cluster:
    """`node_url` has the nodes' credentials and options, and a host that stands in for them.

    Threads share it, and a process may fork at any time, so it takes no lock: a list is replaced and never changed.
    """

    def __init__(self, url: str, connect: Callable[[float, Address], Any]) -> None:
        parts = _URL.fullmatch(url)
        if not parts or not (seeds := urls.addresses(parts[3], 6379)):
            raise InvalidInput(
                "The cluster's URL is not valid. Use redis+cluster://HOST:PORT,HOST:PORT, "
                "and percent-encode any password."
            )
        options = dict(parse_qsl(parts[5] or "", keep_blank_values=True))
        if parts[4] not in (None, "/", "/0") or options.get("db", "0") != "0":
            raise InvalidInput("A cluster has only database 0. Take the other out of the URL, and use a namespace.")
        self.count = _count(options.pop("partitions", str(partitions.DEFAULT_COUNT)))
        self.node_url = f"{parts[1]}://{parts[2] or ''}node?{urlencode(options)}"
        self.owners: list[Address] = []
        """By partition. It is empty until a node has been asked."""
        self.primaries: list[Address] = []
        """With those that have slots and no partition."""
        self._connect, self._has_tls = connect, parts[1] == "rediss"
        self._seeds, self._known, self._answered = seeds, seeds, 0.0

    def refresh(self, *, prefer: Address | None = None, avoid: Address | None = None) -> None:
        """Ask one node after another until one answers. It blocks."""
        if time.monotonic() - self._answered < _FRESH_SECONDS:
            return
        problems: list[Exception] = []
        for node in sorted(self._known, key=lambda each: (each == avoid, each != prefer)):
            # The next refresh starts elsewhere, since this node may be away, or cut off and out of date.
            self._known = [*(each for each in self._known if each != node), node]
            try:
                return self._learn(node, self._ask(node))
            except (redis.RedisError, OSError) as error:
                problems.append(error)
        raise next((each for each in problems if isinstance(each, redis.ResponseError)), problems[0])

    def _ask(self, node: Address) -> Any:
        connection = self._connect(_ASK_SECONDS, node)
        try:
            connection.send_command("CLUSTER", "SLOTS")
            return connection.read_response()
        finally:
            connection.disconnect()

    def _learn(self, asked: Address, ranges: Any) -> None:
        shards = [(first, last, [self._address(asked, *n) for n in nodes]) for first, last, *nodes in ranges]
        named = {node for *_, nodes in shards for node in nodes}
        self._known = [*(named - set(self._known)), *(n for n in self._known if n in named or n in self._seeds)]
        self.primaries = sorted({nodes[0] for *_, nodes in shards}) or [asked]
        # A slot that nobody serves is asked of this node, which says what is wrong.
        self.owners = [
            next((nodes[0] for first, last, nodes in shards if first <= slot <= last), asked)
            for slot in map(partitions.slot_of, range(self.count))
        ]
        self._answered = time.monotonic()

    def _address(self, asked: Address, host: bytes | None, port: int, _: bytes = b"", more: Any = ()) -> Address:
        """A certificate more likely has a node's name than its address. No host stands for the one that was asked."""
        name = dict(zip(more[::2], more[1::2], strict=True)).get(b"hostname") if self._has_tls else None
        return asked[0] if (name or host) in (None, b"", b"?") else (name or host or b"").decode(), port


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", text) or int(text).bit_count() != 1 or int(text) > partitions.MOST:
        raise InvalidInput(
            f"partitions in the cluster's URL is not valid. Use a power of two up to {partitions.MOST}, "
            f"such as {partitions.DEFAULT_COUNT}."
        )
    return int(text)
