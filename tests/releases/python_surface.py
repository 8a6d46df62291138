"""What the public modules offer. Everything is named by how a user reaches it, so private code may move freely."""

import dataclasses
import dis
import enum
import inspect
import itertools
import pkgutil
import sys
import typing
from contextlib import suppress
from importlib import import_module

from releases.surface import Surface

MODULES = ("perdure", "perdure.events", "perdure.harnesses", "perdure.workspaces", "perdure.testing")
_PROTOCOLS = ("__call__", "__enter__", "__aenter__", "__iter__", "__aiter__", "__eq__", "__hash__")
# Only perdure makes these, from private parts.
_HANDED_OUT = ("Run", "Session", "Batch", "AsyncRun", "AsyncSession", "AsyncBatch", "Context", "Turn", "Files")
# These have no underscore because other modules of perdure use them. No page of the docs offers them.
_INTERNAL = {
    "perdure.Agent": "servers helpers output_adapter",
    "perdure.Tool": "signature is_async",
    "perdure.harnesses.Harness": "servers helpers",
}


def read():
    modules = {name: import_module(name) for name in MODULES}
    exports = {f"{name}.{each}": getattr(module, each) for name, module in modules.items() for each in module.__all__}
    return _Reader(exports, _all_classes()).read()


def read_function(function):
    return _Reader({"function": function}, {}).read()


def _is_ours(kind):
    """Only the package counts, not the module."""
    return isinstance(kind, type) and kind.__module__.partition(".")[0] == "perdure"


def _all_classes():
    """For the annotations that name a class which is imported only for type checkers."""
    for found in pkgutil.walk_packages(import_module("perdure").__path__, "perdure."):
        if not found.name.endswith("__main__"):
            with suppress(ModuleNotFoundError):  # a harness's library, which only `make test-harnesses` installs
                import_module(found.name)
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("perdure.")]
    return {name: value for module in modules for name, value in vars(module).items() if _is_ours(value)}


def _plain(value):
    """A default, without the name of any private class or function."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    return value if isinstance(value, str | int | float | None) else "<object>"


class _Names(dict):
    def __missing__(self, name):
        return typing.Any


class _Reader:
    def __init__(self, exports, classes):
        self.surface, self.exports, self.classes = Surface(), exports, classes

    def read(self):
        for path, value in self.exports.items():
            self.surface.offer("export", path)
            if isinstance(value, type):
                self.read_class(path, value, ())
                self.read_constructor(path, value)
            elif callable(value):
                self.read_function(path, value, ())
        return self.surface

    def read_constructor(self, path, kind):
        if path.rpartition(".")[2] in _HANDED_OUT or issubclass(kind, enum.Enum):
            return
        maker = next(base for base in kind.__mro__ if {"__init__", "__new__"} & vars(base).keys())
        if _is_ours(maker):
            self.read_function(path, maker.__init__ if "__init__" in vars(maker) else maker.__new__, (), bound=True)
        abstract = getattr(kind, "__abstractmethods__", ())
        self.surface.demand("abstract method", path, [name for name in abstract if not name.startswith("_")])

    def read_class(self, path, kind, within):
        offer, within = self.surface.offer, (*within, kind)
        bases = {name: base for name, base in self.exports.items() if isinstance(base, type) and base is not kind}
        bases |= {base.__name__: base for base in kind.__mro__ if base.__module__ == "builtins" and base is not object}
        for name in (name for name, base in bases.items() if base in kind.__mro__):
            offer("base class", f"{path} < {name}")
        if issubclass(kind, enum.Enum):
            for member in kind:
                offer("enum value", f"{path}.{member.name}", member.value)
            return
        for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
            if not field.name.startswith("_"):
                offer("field", f"{path}.{field.name}")
        ours = [base for base in kind.__mro__ if _is_ours(base)]
        internal = {
            name for export, names in _INTERNAL.items() if self.exports[export] in ours for name in names.split()
        }
        members = {name: member for base in reversed(ours) for name, member in self.members(base)}
        for name, member in members.items():
            if name in _PROTOCOLS and getattr(kind, name):
                offer("method", f"{path}.{name}")
            if name.startswith("_") or name in internal:
                continue
            shown = getattr(kind, name) if hasattr(member, "__get__") else member
            if inspect.isfunction(function := getattr(shown, "__func__", shown)):
                offer("method", f"{path}.{name}")
                self.read_function(f"{path}.{name}", function, within, bound=not isinstance(member, staticmethod))
                continue
            offer("attribute", f"{path}.{name}")
            if getter := getattr(member, "fget", None) or getattr(member, "func", None):
                self.follow(f"{path}.{name}", getter.__annotations__.get("return"), getter.__globals__, within)
            elif isinstance(member, str) and name == "type":  # what readers tell events apart by
                offer("attribute", f"{path}.{name} value", member)
            if owner := next((base for base in ours if name in inspect.get_annotations(base)), None):
                scope = vars(inspect.getmodule(owner))
                self.follow(f"{path}.{name}", inspect.get_annotations(owner)[name], scope, within)

    def members(self, kind):
        """Also the attributes that are only annotated, or only set on an instance."""
        if inspect.isfunction(init := vars(kind).get("__init__")):
            for owner, step in itertools.pairwise(dis.get_instructions(init)):
                on_self = owner.argval == "self" or (isinstance(owner.argval, tuple) and owner.argval[-1:] == ("self",))
                if step.opname == "STORE_ATTR" and on_self:
                    yield step.argval, None
        yield from dict.fromkeys(inspect.get_annotations(kind)).items()
        yield from vars(kind).items()

    def read_function(self, path, function, within, bound=False):
        offer, signature = self.surface.offer, inspect.signature(function)
        scope, required = inspect.unwrap(function).__globals__, []
        offer("call", path, "async" if inspect.iscoroutinefunction(function) else "sync")
        for position, parameter in enumerate(list(signature.parameters.values())[bound:]):
            if parameter.kind is parameter.VAR_POSITIONAL:
                offer("parameter", f"{path}(*)", position)
                continue
            if parameter.kind is parameter.VAR_KEYWORD:
                annotation = self.resolve(parameter.annotation, scope)
                if typing.get_origin(annotation) is not typing.Unpack:
                    offer("parameter", f"{path}(**)")
                    continue
                (options,) = typing.get_args(annotation)
                required += options.__required_keys__
                for name in options.__annotations__:
                    offer("parameter", f"{path}({name}=)")
                continue
            name = f"#{position}" if parameter.kind is parameter.POSITIONAL_ONLY else parameter.name
            if parameter.kind is not parameter.KEYWORD_ONLY:
                offer("parameter", f"{path}(#{position})")
            if parameter.kind is not parameter.POSITIONAL_ONLY:
                offer("parameter", f"{path}({name}=)")
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                offer("position", f"{path}({name})", position)
            if parameter.default is parameter.empty:
                required.append(name)
            else:
                offer("default", f"{path}({name})", _plain(parameter.default))
        self.surface.demand("parameter", path, required)
        self.follow(f"{path}()", signature.return_annotation, scope, within)

    def resolve(self, annotation, scope):
        annotation = getattr(annotation, "__forward_arg__", annotation)
        if not isinstance(annotation, str):
            return annotation
        names = _Names(vars(typing) | vars(import_module("builtins")) | self.classes | scope)
        try:
            return eval(annotation, {}, names)
        except (AttributeError, TypeError):  # it is made of another library's names
            return None

    def follow(self, path, annotation, scope, within):
        """Read the objects that are handed out here."""
        annotation = self.resolve(annotation, scope)
        if _is_ours(annotation):
            if annotation not in within:
                self.read_class(path, annotation, within)
        elif typing.get_origin(annotation) is not typing.Literal:
            for part in typing.get_args(annotation):
                self.follow(path, part, scope, within)
