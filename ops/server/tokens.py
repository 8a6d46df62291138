"""Who may call the HTTP API. A file holds each token's name, role and confines, and never its secret."""

import hashlib
import json
import logging
import os
import re
import secrets
import time
import tomllib
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

from perdure.state.common import checks, codec, settings
from perdure.state.common.errors import InvalidInput
from perdure.state.common.scope import Scope

log = logging.getLogger("perdure.server")

SECRET_VARIABLE, FILE_VARIABLE = "PERDURE_TOKEN", "PERDURE_TOKENS_FILE"
_SHORTEST_SECRET = 16
_LARGEST_FILE = 16 * 1024 * 1024
_REREAD_SECONDS = 1.0
_FIELDS = ("role", "sha256", "secret_env", "principal", "agents")


class Role(IntEnum):
    """Each role includes the roles before it."""

    read = 1
    produce = 2
    operate = 3


@dataclass(frozen=True)
class Token:
    name: str | None
    role: Role
    scope: Scope | None = None


_ANYONE = Token(None, Role.operate)


class Tokens:
    """The file is read again when it changes, so a token is revoked by deleting its table."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._fixed: dict[str, Token] = {}
        if SECRET_VARIABLE in os.environ:
            self._fixed[_hash(_secret_in(SECRET_VARIABLE))] = Token("admin", Role.operate)
        self._stamp, self._next_look = self._file_stamp(), 0.0
        self._by_hash = _parse(path, _read(path)) if path else {}
        if path and not self._by_hash and not self._fixed:
            raise InvalidInput(
                f"{path} holds no token. Add one with: perdure tokens add NAME --role ROLE --tokens {path}"
            )
        self.required = bool(path or self._fixed)

    def find(self, secret: str | None) -> Token | None:
        if not self.required:
            return _ANYONE
        self._reread()
        # A look-up by hash tells nothing of a secret through its timing.
        # A client may have been given the secret with the same quotes around it as the server.
        hashes = [] if secret is None else [_hash(secret), _hash(settings.clean(secret))]
        return next((known[each] for each in hashes for known in (self._by_hash, self._fixed) if each in known), None)

    def _file_stamp(self) -> tuple[int, int, int] | None:
        try:
            status = self._path.stat() if self._path else None
            return status and (status.st_mtime_ns, status.st_size, status.st_ino)
        except OSError:
            return None

    def _reread(self) -> None:
        if self._path is None or time.monotonic() < self._next_look:
            return
        self._next_look, stamp = time.monotonic() + _REREAD_SECONDS, self._file_stamp()
        if stamp != self._stamp:
            self._stamp = stamp
            try:
                self._by_hash = _parse(self._path, _read(self._path))
                log.info("Read %d tokens from %s", len(self._by_hash), self._path)
            except InvalidInput as error:
                log.error("%s The tokens that were read before still hold.", error)


def add(path: Path, name: str, role: str, principal: str | None, agents: list[str]) -> str:
    """Add a token to the file, and return its secret."""
    secret = "perdure_" + secrets.token_urlsafe(32)
    table = {"role": role, "sha256": _hash(secret), "principal": principal, "agents": agents or None}
    table = {field: value for field, value in table.items() if value is not None}
    _token(name, table)
    before = _read(path) if path.exists() else ""
    if name in _tables(path, before):
        raise InvalidInput(f"{path} already has a token named {name}. Choose another name, or delete that one's table.")
    # TOML reads JSON's strings and lists of them, but for DEL and for pairs of escapes.
    lines = [
        f"{field} = {json.dumps(value, ensure_ascii=False)}".replace("\x7f", "\\u007f")
        for field, value in table.items()
    ]
    text = codec.well_formed("\n".join([before.rstrip(), "", f"[{name}]", *lines, ""]).lstrip())
    try:
        with open(draft := path.with_name(f".{path.name}.new"), "w", encoding="utf-8", newline="") as file:
            os.fchmod(file.fileno(), path.stat().st_mode & 0o777 if path.exists() else 0o600)
            file.write(text)
        draft.replace(path)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written: {error.strerror}.") from None
    return secret


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode("utf-8", "surrogatepass")).hexdigest()


def _secret_in(variable: object) -> str:
    secret = (settings.read(variable) or "") if isinstance(variable, str) else ""
    if len(secret) < _SHORTEST_SECRET or not re.fullmatch(r"[!-~]+", secret):
        # A secret put where its variable's name belongs must not be printed.
        named = (
            variable
            if isinstance(variable, str) and re.fullmatch(r"[A-Z][A-Z_]*[A-Z0-9_]{0,8}", variable)
            else "its variable"
        )
        raise InvalidInput(
            f"Set {named} to a secret of {_SHORTEST_SECRET} or more ASCII characters with no spaces, "
            "such as from `openssl rand -hex 32`."
        )
    return secret


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise InvalidInput(f"{path} is larger than 16 MiB, so it is not a file of tokens.")
        return data.decode("utf-8-sig")
    except OSError as error:
        # A secret put where its file's path belongs must not be printed.
        named = path if path.suffix else f"the file that --tokens or {FILE_VARIABLE} names"
        raise InvalidInput(f"The tokens in {named} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise InvalidInput(f"{path} is not UTF-8 text. Save it as that.") from None


def _tables(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(re.sub(r"\r\n?", "\n", text))
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path} is not valid TOML: {error}.") from None


def _parse(path: Path, text: str) -> dict[str, Token]:
    found: dict[str, Token] = {}
    for name, table in _tables(path, text).items():
        try:
            hashed, token = _token(name, table)
            if found.setdefault(hashed, token) is not token:
                raise InvalidInput(f"It has the same secret as {found[hashed].name}: give it one of its own.")
        except InvalidInput as error:
            raise InvalidInput(f"{path}, token {checks.brief(name)}: {error}") from None
    return found


def _token(name: str, table: object) -> tuple[str, Token]:
    checks.name(name, "The token's name")
    if not isinstance(table, dict):
        raise InvalidInput("Write each token as a table: [NAME], and its fields on the lines below.")
    # A misspelt confine would otherwise confine nothing.
    if unknown := table.keys() - set(_FIELDS):
        raise InvalidInput(f"There is no field {checks.brief(min(unknown))}. Use {', '.join(_FIELDS)}.")
    checks.choice(table.get("role"), "The role", tuple(Role.__members__))
    if ("sha256" in table) == ("secret_env" in table):
        raise InvalidInput("Give either sha256, its secret's hash, or secret_env, a variable that holds its secret.")
    given = table.get("secret_env", table.get("sha256"))
    given = settings.clean(given) if isinstance(given, str) else given
    hashed = _hash(_secret_in(given)) if "secret_env" in table else str(given).lower()
    if not re.fullmatch(r"[0-9a-f]{64}", hashed):
        raise InvalidInput("Its sha256 is not 64 hexadecimal digits. `perdure tokens add` writes one.")
    principal, names = checks.optional_text(table.get("principal"), "The principal"), None
    if "agents" in table:
        names = tuple(checks.name(each, "The agent's name") for each in checks.several(table["agents"], "agents"))
    scope = None if principal is None and names is None else Scope(principal, names)
    return hashed, Token(name, Role[table["role"]], scope)
