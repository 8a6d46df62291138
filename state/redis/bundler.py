"""Join a script and the modules that it requires into one text, since Redis has no `require`.

Redis runs the whole text at every call. So the functions that a script cannot reach are left out, and a module is built
when it is first used. That takes two rules: a module is required under its file's name, and is used only as
`name.field`.
"""

import re
from functools import cache
from importlib.resources import files

from perdure.state.redis.keys import FORMAT, OURS, RQS

_DISPATCH = "lib.core.dispatch"
_REQUIRE = re.compile(r"^local (\w+) = require\('([\w.]+\.\1)'\)$", re.MULTILINE)
_COMMENT = re.compile(r"^[ \t]*(--|#!).*$", re.MULTILINE)
_FUNCTION = r"^(?:local function |function {}(?=\.))(\.?\w+)\((?:[^\n]* end$|.*?^end$)"
_FIELD = re.compile(r"""'[^'\n]*'|"[^"\n]*"|(?<![\w.])(\w+)(\.\w+)?""")
_KEY = re.compile(r"(?<![\w.])keys\.(\w+)\(([\w.]*|steps\.ref\(step\))\)")
_HEAD = """local _prefix, _rq_prefix, _M, _build = ARGV[1], ARGV[2], {%s}, nil
setmetatable(_M, {__index = function(_, number) local built = _build(number) _M[number] = built return built end})
function _build(_number)
"""


@cache
def source(module: str) -> str:
    return files("perdure.state").joinpath("lua", *f"{module.replace('.', '/')}.lua".split("/")).read_text("utf-8")


def flags(script: str) -> str:
    return source(script).partition("\n")[0]


def _inline_key(found: re.Match[str]) -> str:
    """Keys are built so often that calling a function for each would show."""
    prefix, suffix = ("_prefix", OURS[found[1]]) if found[1] in OURS else ("_rq_prefix", RQS[found[1]])
    return f"({prefix} .. '{suffix}'{found[2] and ' .. '}{found[2]})"


class _Module:
    def __init__(self, path: str) -> None:
        self.path, self.name = path, path.rpartition(".")[2]
        self.requires = dict(_REQUIRE.findall(source(path)))
        # Lines are emptied and never removed, so that each keeps its number.
        self._text = _COMMENT.sub("", _REQUIRE.sub("", source(path)))
        self._function = re.compile(_FUNCTION.format(self.name), re.MULTILINE | re.DOTALL)
        self._parts = {found[1]: found[0] for found in self._function.finditer(self._text)}
        self._parts[""] = self._function.sub("", self._text)

    @cache  # noqa: B019  (modules live as long as the process)
    def uses(self, part: str) -> set[tuple[str, str]]:
        """The functions that a function names: '.name' is a module's, 'name' a local one, and '' all the rest."""
        found = {(self.path, "")}
        for name, field in _FIELD.findall(_KEY.sub(_inline_key, self._parts.get(part, ""))):
            if name in self.requires and field:
                found.add((self.requires[name], field))
            elif (own := field if field and name == self.name else name) in self._parts:
                found.add((self.path, own))
        return found

    def text(self, used: set[tuple[str, str]], numbers: dict[str, int]) -> str:
        text = self._function.sub(lambda f: f[0] if (self.path, f[1]) in used else "\n" * f[0].count("\n"), self._text)
        if "keys" in self.requires:
            text = _KEY.sub(_inline_key, text).replace("keys.FORMAT", f"'{FORMAT}'")
        # A table that is made at its full size is not made again each time that it doubles.
        fields = ", ".join(f"{part[1:]} = false" for part in self._parts if (self.path, part) in used and "." in part)
        text = text.replace(f"local {self.name} = {{}}\n", f"local {self.name} = {{{fields}}}\n")
        return _FIELD.sub(
            lambda f: f"_M[{numbers[self.requires[f[1]]]}]{f[2]}" if f[2] and f[1] in self.requires else f[0], text
        )


_module = cache(_Module)


@cache
def bundle(script: str) -> str:
    """All but the first line, which has the script's flags."""
    used, waiting = set[tuple[str, str]](), {(script, ""), (_DISPATCH, ".serve")}
    while waiting:
        used.add(part := waiting.pop())
        waiting |= _module(part[0]).uses(part[1]) - used
    paths = sorted({path for path, _ in used})
    numbers = {path: number for number, path in enumerate(paths, 1)}
    text, starts = _HEAD % ("nil, " * len(paths)), []

    def add(first: int, last: int) -> None:
        """A binary search, and not a closure each, which Redis would make at every call even for an unused module."""
        nonlocal text
        if first == last:
            starts.append(f"{text.count(chr(10)) + 2} {paths[first - 1].replace('.', '/')}.lua")
            text += _module(paths[first - 1]).text(used, numbers)
            return
        text += f"if _number <= {(middle := (first + last) // 2)} then "
        add(first, middle)
        text += "else "
        add(middle + 1, last)
        text += "end "

    add(1, len(paths))
    writes = str("no-writes" not in flags(script)).lower()
    return f"{text}end\nreturn _M[{numbers[_DISPATCH]}].serve(_M[{numbers[script]}], {writes}, '{' '.join(starts)}')\n"
