"""Where a namespace lives: from a URL to connections."""

import os
import re
from collections.abc import Callable
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import redis
import redis.asyncio

from perdure.state.common import encryption
from perdure.state.common.errors import InvalidInput, StoreUnavailable
from perdure.state.common.redaction import error_text
from perdure.state.redis import sentinel
from perdure.state.redis.embedded import DEFAULT_FOLDER, EmbeddedServer
from perdure.state.redis.keys import Keys
from perdure.state.redis.refusals import NO_CLUSTER
from perdure.state.redis.scripts import Scripts
from perdure.state.sql.archive import ARCHIVE_VARIABLE, Archive

_SCHEMES = "redis://HOST:PORT/DB, rediss://..., redis+sentinel://..., unix:///PATH, embedded:// or memory://"
# RESP2, because the scripts' replies are read as plain lists.
_OPTIONS: dict[str, Any] = {"protocol": 2, "socket_connect_timeout": 2.0, "decode_responses": False}


class Store:
    """One namespace on one server. It opens no connection until asked."""

    def __init__(self, url: str | None = None, namespace: str | None = None, archive: str | None = None) -> None:
        encryption.load()
        archive = os.environ.get(ARCHIVE_VARIABLE) if archive is None else archive
        self.archive = Archive(archive) if archive else None
        self.keys = Keys(namespace)
        self.embedded: EmbeddedServer | None = None
        self.started_embedded = False
        self.on_error: Callable[[], None] = lambda: None
        """Told of each request that fails, from any thread."""
        if url is None:
            url = os.environ.get("PERDURE_URL") or _running_embedded_url()
        if not isinstance(url, str):
            raise InvalidInput(f"The Redis URL must be text, not {type(url).__name__}: use {_SCHEMES}.")
        if url.startswith("embedded://"):
            self.embedded = EmbeddedServer(unquote(url.removeprefix("embedded://")) or DEFAULT_FOLDER)
            self.started_embedded = self.embedded.start()
            url = self.embedded.url
        self.in_memory = url.startswith("memory://")
        self.is_fake = self.in_memory or url.startswith("fakeredis://")
        self.url = url.removeprefix("fake") if self.is_fake else url
        if re.match(r"[a-z+-]*cluster[a-z+-]*://", url):
            raise InvalidInput(NO_CLUSTER)
        self._plain_url, self.replicas = _without_own_options(self.url)
        """How many replicas must have a submission, or a `never` tool's intent, before it counts."""
        self.sentinels = sentinel.Sentinels(self._plain_url) if url.startswith(sentinel.SCHEMES) else None
        if self.sentinels is not None:
            self._plain_url = self.sentinels.primary_url
        self.scripts = Scripts(self.keys, flags=not self.is_fake)
        if not self.in_memory:
            self._check_url()

    @classmethod
    def like(cls, client: Any, namespace: str) -> "Store":
        """The store that a redis-py client, such as a stock RQ worker's, is connected to."""
        return _BorrowedStore(client.connection_pool, namespace)

    @property
    def location(self) -> str:
        """The URL without its credentials or options."""
        return re.sub(r"(?<=://).*@", "", self.url).split("?")[0]

    def connection(self, timeout: float) -> Any:
        if self.in_memory:
            import fakeredis

            pool = fakeredis.FakeRedis(server=_memory_server(self.url), protocol=2).connection_pool
        else:
            pool = redis.ConnectionPool.from_url(self._plain_url)
            pool.connection_kwargs.update(_OPTIONS, socket_timeout=timeout)
        return self._plain_connection(pool.connection_class, pool.connection_kwargs)

    def async_connection(self) -> Any:
        if self.in_memory:
            import fakeredis

            pool = fakeredis.FakeAsyncRedis(server=_memory_server(self.url), protocol=2).connection_pool
        else:
            pool = redis.asyncio.ConnectionPool.from_url(self._plain_url)
        return self._plain_connection(
            pool.connection_class, pool.connection_kwargs | _OPTIONS | {"socket_timeout": None}
        )

    def revive(self) -> None:
        """Start the embedded server again, if it is ours to start and has died."""
        if self.embedded is not None:
            self.embedded.start()

    def unavailable(self, error: BaseException) -> StoreUnavailable:
        return StoreUnavailable(
            f"Redis at {self.location} cannot be used ({error_text(error, named=False).rstrip('.')}). "
            "Check that it is running, and that the URL is right."
        )

    def _plain_connection(self, kind: Any, settings: dict[str, Any]) -> Any:
        """A connection outside any pool, which never resends by itself."""
        settings = {name: value for name, value in settings.items() if "maint" not in name and name != "retry"}
        return (self.sentinels.following(kind) if self.sentinels else kind)(**settings)

    def _check_url(self) -> None:
        try:
            parts = urlsplit(self._plain_url)
            if parts.scheme != "unix" and not re.fullmatch(r"/?\d*", parts.path):
                raise ValueError("not a database number")
            self.connection(1)
        except (ValueError, TypeError, redis.RedisError):
            # The URL is left out: a password in one that cannot be parsed cannot be found and hidden.
            raise InvalidInput(
                f"The Redis URL is not valid. Use {_SCHEMES}, and percent-encode any password."
            ) from None


class _BorrowedStore(Store):
    def __init__(self, pool: Any, namespace: str) -> None:
        wanted = ("host", "port", "path", "db", "username", "password", "credential_provider")
        settings = pool.connection_kwargs
        self._settings = {k: v for k, v in settings.items() if k in wanted or k.startswith("ssl_")} | _OPTIONS
        self._kind = pool.connection_class.__name__
        super().__init__(f"redis://{settings.get('host', 'localhost')}:{settings.get('port', 6379)}", namespace)

    def _check_url(self) -> None:
        if not hasattr(redis.asyncio.connection, self._kind):
            raise InvalidInput(f"A stock RQ worker cannot run steps over a {self._kind}: use `perdure worker`.")

    def connection(self, timeout: float) -> Any:
        return getattr(redis.connection, self._kind)(**self._settings, socket_timeout=timeout)

    def async_connection(self) -> Any:
        return getattr(redis.asyncio.connection, self._kind)(**self._settings, socket_timeout=None)


def _without_own_options(url: str) -> tuple[str, int]:
    base, _, query = url.partition("?")
    options = dict(parse_qsl(query))
    if "cluster" in options:
        raise InvalidInput(NO_CLUSTER)
    if (replicas := options.pop("min_replicas", None)) is None:
        return url, 0
    if not re.fullmatch(r"[0-9]{1,2}", replicas):
        raise InvalidInput("min_replicas in the Redis URL is not a count. Use a small whole number, such as 1.")
    return f"{base}?{urlencode(options)}", int(replicas)


def _running_embedded_url() -> str:
    server = EmbeddedServer()
    if not server.is_running():
        raise StoreUnavailable(
            f"No Redis URL was given, and no embedded server is running in {server.folder}. Set PERDURE_URL, "
            "start `perdure worker MODULE:app` in this folder, or pass 'embedded://' to start a server here."
        )
    return server.url


@cache
def _memory_server(url: str) -> Any:
    import fakeredis

    return fakeredis.FakeServer()
