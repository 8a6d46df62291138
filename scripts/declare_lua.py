"""Write what Python declares as Lua: the keys, the replies' constructors, and the types of records and arguments.

With --check it changes nothing, and names the files that are out of date.
"""

import ast
import inspect
import pkgutil
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints, is_typeddict

import perdure.state
from perdure.state.model import records
from perdure.state.redis import keys, wire
from perdure.state.redis.scripts import STUBS

LUA = Path(__file__).resolve().parents[1] / "state/lua"
HEADER = (
    "-- Written by scripts/declare_lua.py from the declarations in Python. Run `make format` after changing those.\n"
)
SCALARS = {str: "string", int: "number", float: "number", bool: "boolean", Any: "any", NoneType: "nil"}
FOR_DISPATCH = {"any_key", "any_layout", "any_format"}


def syntax_of(kind: type) -> ast.ClassDef:
    return ast.parse(inspect.getsource(kind)).body[0]


def meanings(kind: type) -> dict[str, str]:
    """The docstrings that follow the fields of a class."""
    return {
        field.target.id: " ".join(after.value.value.split())
        for field, after in pairwise(syntax_of(kind).body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


class Declarations:
    def __init__(self) -> None:
        self.classes: dict[str, str] = {}
        self.constructors: dict[str, str] = {}

    def add(self, name: str, fields: dict[str, str], optional: set[str], kind: type | None = None) -> None:
        said = meanings(kind) if kind else {}
        lines = [f"---@field {n}{'?' * (n in optional)} {lua} {said.get(n, '')}".rstrip() for n, lua in fields.items()]
        about = " ".join((ast.get_docstring(syntax_of(kind)) or "").split()) if kind else ""
        self.classes[name] = "\n".join([f"-- {about}"] * bool(about) + [f"---@class {name}", *lines])

    def argument(self, hint: Any) -> str:
        """The type of a value that reaches Lua as JSON."""
        if convert := wire.converter(hint):
            hint = get_type_hints(convert)["return"]
        hint = wire.without_none(hint)
        origin, inner = get_origin(hint), get_args(hint)
        if origin is Literal:
            return "|".join(map(repr, inner))
        if origin is dict:
            return f"table<string, {self.argument(inner[1])}>"
        if origin in (list, set, tuple, Sequence):
            return f"{self.argument(inner[0])}[]"
        if hint is bytes or hint in SCALARS:
            return SCALARS.get(hint, "Payload")
        if not is_typeddict(hint):
            return self.argument(get_type_hints(hint.fields)["return"])
        if hint.__name__ not in self.classes:
            hints = get_type_hints(hint)
            optional = {n for n, each in hints.items() if n in hint.__optional_keys__ or NoneType in get_args(each)}
            fields = {n: self.argument(each) for n, each in hints.items()}
            self.add(hint.__name__, fields, optional, hint)
        return hint.__name__

    def reply(self, hint: Any) -> str:
        """The type of a value that Lua returns. A class is made by its constructor in replies.lua."""
        if wire.converter(hint):
            return "any"
        hint = wire.without_none(hint)
        origin, inner = get_origin(hint), get_args(hint)
        if origin in (list, set, dict):
            item = self.reply(inner[-1])
            return "any[]" if origin is dict else f"{item}[]"
        if origin is Literal or hint in SCALARS:
            return self.argument(hint)
        if hint is bytes or is_typeddict(hint):
            return "string"
        if (hints := wire.reply_fields(hint)) is None:
            return self.reply(wire.source_of(hint))
        name, parameters = hint.__name__, inspect.signature(hint).parameters
        optional = {n for n, each in hints.items() if NoneType in get_args(each) or get_origin(each) in (list, dict)}
        optional |= {n for n in hints if parameters[n].default is not inspect.Parameter.empty}
        self.add(f"{name}Fields", {n: f"{self.reply(each)}|false" for n, each in hints.items()}, optional, hint)
        self.classes[name] = f"---@class {name}"
        # The fields at the end that have defaults and are not set are left out.
        names, lines = list(hints), []
        first = sum(each.default is inspect.Parameter.empty for each in parameters.values())
        for count in range(max(first, 1), len(names) + 1):
            items, rest = ", ".join(f"r.{n} or false" for n in names[:count]), " or r.".join(names[count:])
            lines.append(f"  if not (r.{rest}) then return {{ {items} }} end" if rest else f"  return {{ {items} }}")
        head = [f"---@param r {name}Fields", f"---@return {name}", f"function replies.{name}(r)"]
        self.constructors[name] = "\n".join([*head, *lines, "end"])
        return name

    def script(self, name: str) -> str:
        """The annotations of a script's function."""
        hints, parameters = get_type_hints(STUBS[name], include_extras=True), inspect.signature(STUBS[name]).parameters
        optional = {n for n, each in parameters.items() if each.default is None or NoneType in get_args(hints[n])}
        self.add(name, {n: self.argument(hints[n]) for n in parameters}, optional)
        (returned,) = get_args(hints["return"])
        reply = "nil" if returned in (None, NoneType) else self.reply(returned)
        lines = [f"---@param args {name}\n"] * bool(parameters.keys() - FOR_DISPATCH)
        return "".join(lines + [f"---@return {reply}{'?' * (NoneType in get_args(returned))}\n"] * (reply != "nil"))


def key_functions() -> str:
    lines = ["local call = require('lib.core.call')\n\nlocal keys = {}\n", f"keys.FORMAT = '{keys.FORMAT}'\n"]
    for prefix, table in (("prefix", keys.OURS), ("rq_prefix", keys.RQS)):
        for name, suffix in table.items():
            parameter, tail = ("id", " .. id") if suffix.endswith(":") else ("", "")
            lines.append(f"function keys.{name}({parameter}) return call.{prefix} .. '{suffix}'{tail} end")
    return "\n".join([*lines, "\nreturn keys\n"])


def wanted_files() -> dict[Path, str]:
    for module in pkgutil.walk_packages(perdure.state.__path__, "perdure.state."):
        import_module(module.name)
    declared, found = Declarations(), {}
    for record in records.STORED:
        declared.argument(record)
    for name in sorted(STUBS):
        path, annotations = LUA / f"{name.replace('.', '/')}.lua", declared.script(name)
        found[path] = re.sub(r"(?m)(?:^---@.*\n)*^return function", annotations + "return function", path.read_text())
    classes, constructors = (
        "\n\n".join(part[name] for name in sorted(part)) for part in (declared.classes, declared.constructors)
    )
    payload = "---@alias Payload integer The place of a payload among a call's arguments. See `call.payload`."
    return found | {
        LUA / "declared/types.lua": f"---@meta\n{HEADER}\n{payload}\n\n{classes}\n",
        LUA / "declared/replies.lua": f"{HEADER}local replies = {{}}\n\n{constructors}\n\nreturn replies\n",
        LUA / "declared/keys.lua": HEADER + key_functions(),
    }


if __name__ == "__main__":
    stale = {path: text for path, text in wanted_files().items() if not path.exists() or path.read_text() != text}
    if "--check" in sys.argv and stale:
        sys.exit(f"Run `make format`. These differ from what Python declares: {', '.join(path.name for path in stale)}")
    for path, text in stale.items():
        path.write_text(text)
