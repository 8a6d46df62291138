"""Check a Redis URL. A refusal quotes no part of it: in a URL that is wrong, any part may be the password."""

import difflib
import inspect
import re
from functools import cache
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

import redis.asyncio

from perdure.state.common.errors import InvalidInput
from perdure.state.common.urls import ENCODE, is_ambiguous

SCHEMES = (
    "redis://HOST:PORT/DB, rediss://..., redis+sentinel://..., redis+cluster://..., unix:///PATH, embedded:// or "
    "memory://"
)

Address = tuple[str, int]

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?")
_OWN_OPTIONS = {"": set(), "sentinel": {"sentinel_username", "sentinel_password"}, "cluster": {"partitions"}}
_FOR_A_CLUSTER = "For a Redis Cluster, start the URL with redis+cluster://, or with rediss+cluster:// for TLS."

_CONNECTIONS = {
    "redis": redis.asyncio.Connection,
    "rediss": redis.asyncio.SSLConnection,
    "unix": redis.asyncio.UnixDomainSocketConnection,
}


def invalid() -> InvalidInput:
    return InvalidInput(f"The Redis URL is not valid. Use {SCHEMES}, and {ENCODE}.")


def check(url: str) -> None:
    scheme, _, rest = url.partition("://")
    if re.fullmatch(r"[a-z+-]*cluster[a-z+-]*", scheme.lower()) and not re.fullmatch(r"rediss?\+cluster", scheme):
        raise InvalidInput(_FOR_A_CLUSTER)
    before, has_fragment, fragment = rest.partition("#")
    if re.sub(r"\+(sentinel|cluster)$", "", scheme.lower()) not in _CONNECTIONS or is_ambiguous(url):
        raise invalid()
    if has_fragment and ("@" in fragment or "?" in before or not re.search(r"@|/", before)):
        raise invalid()
    if scheme in ("redis", "rediss") and "," in location(url).split("/")[2]:
        raise InvalidInput(
            f"The Redis URL names several servers. {_FOR_A_CLUSTER} For Sentinel, use redis+sentinel://."
        )
    for number, option in enumerate(filter(None, before.partition("?")[2].split("&")), 1):
        _check_option(scheme.lower(), number, option)


def without_own_options(url: str) -> tuple[str, int]:
    """The URL as redis-py takes it, and its `min_replicas`."""
    base, _, query = url.partition("?")
    options = {name: value for name, value in parse_qsl(query, keep_blank_values=True) if value or name == "partitions"}
    if (replicas := options.pop("min_replicas", None)) is None:
        return url, 0
    if not re.fullmatch(r"[0-9]{1,2}", replicas):
        raise InvalidInput("min_replicas in the Redis URL is not a count. Use a small whole number, such as 1.")
    return f"{base}?{urlencode(options)}", int(replicas)


def location(url: str) -> str:
    """A checked URL without its credentials or options."""
    return re.sub(r"(?<=://)[^/]*@", "", re.split("[?#]", url)[0])


def addresses(listed: str, usual_port: int) -> list[Address]:
    """Of HOST:PORT,HOST:PORT. Empty if one of them is not valid."""
    found = [_ADDRESS.fullmatch(each) for each in listed.split(",")]
    parsed = [(each[1] or each[2], int(each[3] or usual_port)) for each in found if each]
    return parsed if all(found) and all(port < 65536 for _, port in parsed) else []


def text_of(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def has_database_number(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "unix" or bool(re.fullmatch(r"/?\d*", parts.path))


def _check_option(scheme: str, number: int, option: str) -> None:
    name, known = unquote_plus(option.partition("=")[0]), _options(scheme)
    if name in ("cluster", "partitions") and not scheme.endswith("+cluster"):
        raise InvalidInput(f"The Redis URL has {name}=, and is not a cluster's. {_FOR_A_CLUSTER}")
    if name in known and "=" in option:
        try:
            redis.asyncio.connection.parse_url(f"redis://?{option}")
        except ValueError:
            raise InvalidInput(
                f"The Redis URL is not valid: {name}= cannot have that value. Correct or remove it."
            ) from None
        return
    if name.startswith("ssl") and not scheme.startswith("rediss"):
        fix = "For TLS, start the URL with rediss"
    elif close := difflib.get_close_matches(name, known, 1, 0.8):
        fix = f"Write it as {close[0]}=VALUE"
    else:
        fix = "Remove it"
    raise InvalidInput(f"The Redis URL is not valid: its option number {number} is unknown. {fix}, and {ENCODE}.")


@cache
def _options(scheme: str) -> set[str]:
    plain, _, group = scheme.partition("+")
    kinds = _CONNECTIONS[plain].__mro__
    known = {name for kind in kinds for name in inspect.signature(vars(kind).get("__init__", lambda: None)).parameters}
    return (known | _OWN_OPTIONS[group] | {"min_replicas", "max_connections"}) - {"self", "args", "kwargs"}
