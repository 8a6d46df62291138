"""Where a namespace lives: from a URL to connections."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any
from urllib.parse import unquote

import redis
import redis.asyncio

from perdure.state.common import encryption, settings
from perdure.state.common.errors import InvalidInput, StoreError, StoreUnavailable
from perdure.state.redis import cluster, refusals, sentinel, urls
from perdure.state.redis.embedded import DEFAULT_FOLDER, EmbeddedServer
from perdure.state.redis.keys import Keys
from perdure.state.redis.scripts import Scripts
from perdure.state.redis.urls import Address
from perdure.state.sql.archive import ARCHIVE_VARIABLE, Archive

URL_VARIABLE = "PERDURE_URL"
# RESP2, because the scripts' replies are read as plain lists.
_OPTIONS: dict[str, Any] = {"protocol": 2, "socket_connect_timeout": 2.0, "decode_responses": False}
_TROUBLE_SECONDS = 5.0


class Store:
    """One namespace, on one server or in a cluster's partitions. It opens no connection until asked."""

    def __init__(self, url: str | None = None, namespace: str | None = None, archive: str | None = None) -> None:
        encryption.load()
        archive = settings.read(ARCHIVE_VARIABLE) if archive is None else archive
        with settings.naming(ARCHIVE_VARIABLE, archive):
            self.archive = Archive(archive) if archive else None
        self.keys = Keys(settings.clean(namespace) if isinstance(namespace, str) else namespace)
        self.embedded: EmbeddedServer | None = None
        self.started_embedded = False
        self.on_error: Callable[[], None] = lambda: None
        """Told of each request that fails, from any thread."""
        self._local: EmbeddedServer | None = None
        """The embedded server in use, even if this store may not start it."""
        self._last_trouble: tuple[float, str] | None = None
        url = settings.read(URL_VARIABLE) if url is None else url
        if not isinstance(url, str | None):
            raise InvalidInput(f"The Redis URL must be text, not {type(url).__name__}: use {urls.SCHEMES}.")
        with settings.naming(URL_VARIABLE, url):
            self._use(self._resolved(url))

    def _resolved(self, url: str | None) -> str:
        if url is None:
            self._local = _running_embedded_server()
        elif (url := settings.clean(url)).startswith("embedded://"):
            self.embedded = self._local = EmbeddedServer(unquote(url.removeprefix("embedded://")) or DEFAULT_FOLDER)
            self.started_embedded = self.embedded.start()
        else:
            return url
        return self._local.url

    def _use(self, url: str) -> None:
        self.in_memory = url.startswith("memory://")
        self.is_fake = self.in_memory or url.startswith("fakeredis://")
        self.url = url.removeprefix("fake") if self.is_fake else url
        if not self.in_memory:
            urls.check(self.url)
        self._plain_url, self.replicas = urls.without_own_options(self.url)
        """How many replicas must have a submission, or a `never` tool's intent, before it counts."""
        self.sentinels = sentinel.Sentinels(self._plain_url) if url.startswith(sentinel.SCHEMES) else None
        if self.sentinels is not None:
            self._plain_url = self.sentinels.primary_url
        self.cluster = cluster.Cluster(self._plain_url, self.connection) if url.startswith(cluster.SCHEMES) else None
        self.partitions = [self.keys]
        """The keys of each. A single server has one, with no hash tag."""
        if self.cluster is not None:
            self._plain_url = self.cluster.node_url
            self.partitions = [Keys(self.keys.namespace, number) for number in range(self.cluster.count)]
        self.expect_layout(str(len(self.partitions)))
        if not self.in_memory:
            self._check_url()

    def expect_layout(self, layout: str) -> None:
        """A cluster's scripts run only in partitions that are marked so. It starts with their number."""
        self.scripts = [
            Scripts(keys, flags=not self.is_fake, layout=f"{number}/{layout}" if self.cluster else "")
            for number, keys in enumerate(self.partitions)
        ]

    def node_of(self, partition: int) -> Address | None:
        """None for a single server, and for a cluster that has yet to be asked."""
        return self.cluster.owners[partition] if self.cluster and self.cluster.owners else None

    @classmethod
    def like(cls, client: Any, namespace: str) -> "Store":
        """The store that a redis-py client, such as a stock RQ worker's, is connected to."""
        return _BorrowedStore(client.connection_pool, namespace)

    @property
    def location(self) -> str:
        """The URL without its credentials or options."""
        return urls.location(self.url)

    def connection(self, timeout: float, node: Address | None = None) -> Any:
        if self.in_memory:
            import fakeredis

            pool = fakeredis.FakeRedis(server=_memory_server(self.url), protocol=2).connection_pool
        else:
            pool = redis.ConnectionPool.from_url(self._current_url())
            pool.connection_kwargs.update(_OPTIONS, socket_timeout=timeout)
        return self._plain_connection(pool.connection_class, pool.connection_kwargs, node)

    def async_connection(self, node: Address | None = None) -> Any:
        if self.in_memory:
            import fakeredis

            pool = fakeredis.FakeAsyncRedis(server=_memory_server(self.url), protocol=2).connection_pool
        else:
            pool = redis.asyncio.ConnectionPool.from_url(self._current_url())
        return self._plain_connection(
            pool.connection_class, pool.connection_kwargs | _OPTIONS | {"socket_timeout": None}, node
        )

    def revive(self) -> None:
        """Start the embedded server again, if it is ours to start and has died."""
        if self.embedded is None:
            return
        if trouble := self.embedded.disk_trouble():
            self._last_trouble = time.monotonic(), f"{trouble}. Free some space, and work goes on."
        try:
            self.embedded.restart()
        except StoreError as error:
            self._last_trouble = time.monotonic(), str(error)

    def refusal(self, error: BaseException) -> StoreError:
        return refusals.refusal(error, self.location)

    def name_of(self, node: Address | None) -> str:
        return f"Redis at {self.location}" if node is None else f"The cluster's node {urls.text_of(node)}"

    def unavailable(self, error: BaseException, node: Address | None = None) -> StoreUnavailable:
        advice = refusals.advice(error, has_tls=self.url.startswith("rediss"))
        if self._local and (trouble := self._local.disk_trouble()):
            advice = f"{trouble}. Free some space, and work goes on."
        elif self._last_trouble and time.monotonic() - self._last_trouble[0] < _TROUBLE_SECONDS:
            advice = self._last_trouble[1]
        return StoreUnavailable(f"{self.name_of(node)} cannot be used ({refusals.outage_cause(error)}). {advice}")

    def _current_url(self) -> str:
        if self._local is not None:
            self.url = self._plain_url = self._local.locate()
        return self._plain_url

    def _plain_connection(self, kind: Any, options: dict[str, Any], node: Address | None) -> Any:
        """A connection outside any pool, which never resends by itself."""
        options = {name: value for name, value in options.items() if "maint" not in name and name != "retry"}
        if node is not None:
            options["host"], options["port"] = node
        return (self.sentinels.following(kind) if self.sentinels else kind)(**options)

    def _check_url(self) -> None:
        try:
            if not urls.has_database_number(self._plain_url):
                raise ValueError
            self.connection(1)
        except (ValueError, TypeError, redis.RedisError):
            raise urls.invalid() from None


class _BorrowedStore(Store):
    def __init__(self, pool: Any, namespace: str) -> None:
        wanted = ("host", "port", "path", "db", "username", "password", "credential_provider")
        options = pool.connection_kwargs
        self._settings = {k: v for k, v in options.items() if k in wanted or k.startswith("ssl_")} | _OPTIONS
        self._kind = pool.connection_class.__name__
        super().__init__(f"redis://{options.get('host', 'localhost')}:{options.get('port', 6379)}", namespace)

    def _check_url(self) -> None:
        if not hasattr(redis.asyncio.connection, self._kind):
            raise InvalidInput(f"A stock RQ worker cannot run steps over a {self._kind}: use `perdure worker`.")

    def connection(self, timeout: float, node: Address | None = None) -> Any:
        return getattr(redis.connection, self._kind)(**self._settings, socket_timeout=timeout)

    def async_connection(self, node: Address | None = None) -> Any:
        return getattr(redis.asyncio.connection, self._kind)(**self._settings, socket_timeout=None)


def _running_embedded_server() -> EmbeddedServer:
    server = EmbeddedServer()
    if not server.is_running():
        raise StoreUnavailable(
            f"No Redis URL was given, and no embedded server is running in {server.folder}. Set PERDURE_URL, "
            "start `perdure worker MODULE:app` in this folder, or pass 'embedded://' to start a server here."
        )
    return server


@cache
def _memory_server(url: str) -> Any:
    import fakeredis

    return fakeredis.FakeServer()
