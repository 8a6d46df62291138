"""Find a Sentinel group's primary, and notice when it moves."""

import asyncio
import inspect
import re
import time
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from perdure.state.common.errors import InvalidInput
from perdure.state.redis import urls
from perdure.state.redis.urls import Address

SCHEMES = ("redis+sentinel://", "rediss+sentinel://")
RECHECK_SECONDS = 1.0

_URL = re.compile(r"(rediss?)\+sentinel://([^/?#]*@)?([^/?#@]+)/([^/?#]+)(/[0-9]*)?(?:\?([^#]*))?")
_ASK_SECONDS = 0.5


class Sentinels:
    """`primary_url` has the primary's credentials, database and options, and a host that stands in for it."""

    def __init__(self, url: str) -> None:
        parts = _URL.fullmatch(url)
        if not parts or not (addresses := urls.addresses(parts[3], 26379)):
            raise InvalidInput(
                "The Sentinel URL is not valid. Use redis+sentinel://HOST:PORT,HOST:PORT/GROUP/DB, "
                "and percent-encode any password."
            )
        self._addresses = addresses
        self._group, options = unquote(parts[4]), dict(parse_qsl(parts[6] or ""))
        own = {
            name: options.pop(f"sentinel_{name}") for name in ("username", "password") if f"sentinel_{name}" in options
        }
        self._own_url = (
            f"{parts[1]}://sentinel?{urlencode({n: v for n, v in options.items() if n.startswith('ssl_')} | own)}"
        )
        self.primary_url = f"{parts[1]}://{parts[2] or ''}primary{parts[5] or ''}?{urlencode(options)}"
        self.primary: Address | None = None
        self._asked = 0.0

    def find(self) -> Address:
        """Ask the sentinels in turn. It blocks."""
        self._asked, problem = time.monotonic(), ""
        for address in list(self._addresses):
            try:
                if found := self._ask(address):
                    self._addresses = [address, *(other for other in self._addresses if other != address)]
                    self.primary = found
                    return found
                problem = f"they know no group named {self._group!r}"
            except redis.AuthenticationError:
                problem = "they refused sentinel_password"
            except (redis.RedisError, OSError) as error:
                problem = problem or str(error)
        raise redis.ConnectionError(f"no sentinel names a primary: {problem}")

    def is_due(self) -> bool:
        due = time.monotonic() - self._asked > RECHECK_SECONDS
        self._asked = time.monotonic() if due else self._asked
        return due

    def recheck(self) -> None:
        """An old primary can go on taking writes, which are then lost. While no sentinel answers, it is kept."""
        with suppress(redis.ConnectionError):
            self.find()
        self._asked = time.monotonic()  # or silent sentinels would be waited for before every heartbeat's command

    def has_moved_from(self, connection: Any) -> bool:
        return bool(connection.is_connected) and (connection.host, connection.port) != self.primary

    def following(self, kind: Any) -> Any:
        """A kind of redis-py connection that goes to the primary of the moment each time that it connects."""
        sentinels, plain_connect = self, kind._connect  # noqa: SLF001  (redis-py has no public hook for this)

        def connect(connection: Any) -> Any:
            connection.host, connection.port = sentinels.find()
            return plain_connect(connection)

        async def connect_async(connection: Any) -> None:
            connection.host, connection.port = await asyncio.to_thread(sentinels.find)
            await plain_connect(connection)

        return type(
            kind.__name__,
            (kind,),
            {"_connect": connect_async if inspect.iscoroutinefunction(plain_connect) else connect},
        )

    def _ask(self, address: Address) -> Address | None:
        pool = redis.ConnectionPool.from_url(
            self._own_url,
            protocol=2,
            socket_timeout=_ASK_SECONDS,
            socket_connect_timeout=_ASK_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )
        pool.connection_kwargs.update(host=address[0], port=address[1])
        try:
            found: Any = redis.Redis(connection_pool=pool).sentinel_get_master_addr_by_name(self._group)
        finally:
            pool.disconnect()
        return (found[0].decode() if isinstance(found[0], bytes) else found[0], int(found[1])) if found else None
