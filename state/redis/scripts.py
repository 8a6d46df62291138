"""Declare a script's typed stub, and make the command that calls it."""

import hashlib
import re
from collections.abc import Callable
from functools import cache, wraps
from inspect import Parameter, signature
from typing import Any, Generic, ParamSpec, TypeVar, get_args, get_type_hints

from perdure.state.common import encryption
from perdure.state.redis import bundler, wire
from perdure.state.redis.keys import Keys

T = TypeVar("T")
U = TypeVar("U")
P = ParamSpec("P")

_LAST_ARGUMENT = re.compile(rb'"payloads":\d')

STUBS: dict[str, Callable[..., Any]] = {}
"""By script, as its folder and name with a dot between them."""


class Call(Generic[T]):
    """One call of a script, and how to read its reply. It is safe to send twice.

    `parse` may give another call in place of the answer. That one is then sent, and answers for this one.
    """

    __slots__ = ("arguments", "parse", "script")

    def __init__(self, script: str, parse: Callable[[Any], "T | Call[T]"], arguments: list[bytes]) -> None:
        self.script, self.parse, self.arguments = script, parse, arguments

    def then(self, follow: Callable[[T], "U | Call[U]"]) -> "Call[U]":
        def parse(reply: Any) -> "U | Call[U]":
            answer = self.parse(reply)
            return answer.then(follow) if isinstance(answer, Call) else follow(answer)

        return Call(self.script, parse, self.arguments)

    def resumed(self, bookmark: str) -> "Call[T]":
        """The same call, to go on from where its script ran out of time."""
        header, *payloads = self.arguments
        named = _LAST_ARGUMENT.split(header)[0]
        return Call(
            self.script,
            self.parse,
            [b'%b"payloads":%d,"bookmark":%b}' % (named, len(payloads), bookmark.encode()), *payloads],
        )


def script(name: str) -> Callable[[Callable[P, Call[T]]], Callable[P, Call[T]]]:
    """Make a stub of a function with no body. Its parameters are the script's `args`, and it returns its reply."""

    def declare(stub: Callable[P, Call[T]]) -> Callable[P, Call[T]]:
        @cache  # on first use, since a process calls few of the scripts
        def plan() -> tuple[list[str], dict[str, Any], list[tuple[str, wire.Decoder, bool]], wire.Decoder]:
            hints, parameters = get_type_hints(stub, include_extras=True), signature(stub).parameters
            defaults = {n: p.default for n, p in parameters.items() if p.default not in (Parameter.empty, None)}
            converters = [
                (n, convert, p.default is None) for n, p in parameters.items() if (convert := wire.converter(hints[n]))
            ]
            return list(parameters), defaults, converters, wire.decoder(*get_args(hints["return"]))

        @wraps(stub)
        def call(*args: P.args, **kwargs: P.kwargs) -> Call[T]:
            stub(*args, **kwargs)  # Python checks the arguments against the signature
            names, defaults, converters, decode = plan()
            named = defaults | kwargs
            if args:
                named.update(zip(names, args, strict=False))
            for each, convert, is_optional in converters:
                if (value := named.get(each)) is not None or not is_optional:
                    named[each] = convert(value)
            return Call(name, decode, wire.encode(named))

        STUBS[name] = stub
        return call

    return declare


@script("maintenance.touch")
def touch(*, any_layout: bool = True, any_key: bool = True, any_format: bool = True) -> Call[None]: ...


class Scripts:
    """Calls scripts in one partition. Their text is the same for all: each command says whose keys to use.

    On a cluster, `layout` is 'PARTITION/COUNT'.
    """

    def __init__(self, keys: Keys, *, flags: bool, layout: str = "") -> None:
        # The second key never exists. So while the slot moves, its node refuses a script before the first write.
        declared = ("2", keys("meta"), f"{keys.prefix}absent") if layout else ("0",)
        self._partition = [part.encode() for part in (*declared, keys.prefix, keys.rq_prefix, keys.namespace, layout)]
        self._flags, self._is_cluster = flags, bool(layout)

    def command(self, calls: list[Call[Any]], *, cached: bool = True) -> tuple[bytes, ...]:
        """Calls of one script share its run. The reply to several is a list of their replies or errors."""
        text, sha = loaded(calls[0].script, self._flags, self._is_cluster)
        ring = encryption.ring.write_id.encode(), encryption.ring.held.encode()
        arguments = [part for call in calls for part in call.arguments]
        return (*((b"EVALSHA", sha) if cached else (b"EVAL", text)), *self._partition, *ring, *arguments)


@cache
def loaded(script: str, with_flags: bool, is_cluster: bool = False) -> tuple[bytes, bytes]:
    flags = bundler.flags(script)
    if not is_cluster:  # its keys have no hash tag, so a cluster must refuse it before its first write
        flags += ",no-cluster" if "=" in flags else " flags=no-cluster"
    text = f"{flags if with_flags else ''}\n{bundler.bundle(script)}".encode()
    return text, hashlib.sha1(text, usedforsecurity=False).hexdigest().encode()


def writes(call: Call[Any]) -> bool:
    return "no-writes" not in bundler.flags(call.script)
