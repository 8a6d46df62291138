"""A tool in one role (call, compensation, notice or check), with its callbacks bound to its parameters."""

import dataclasses
from collections.abc import Callable
from typing import Any

from perdure.consumers.definitions import callables
from perdure.consumers.definitions.callback_binding import CallbackBinding
from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.hooks import Hooks
from perdure.consumers.definitions.notices import Notice, read_notice
from perdure.consumers.definitions.tool import AnyTool
from perdure.consumers.workspaces.base import Workspace
from perdure.state.common.errors import InvalidInput
from perdure.state.model.leases import Lease

_NOTICE_VALUES = ("notice", *(field.name for field in dataclasses.fields(Notice)))


class Target:
    """`kind` is its handler's. For a compensation, `original` is the tool whose calls it takes back."""

    def __init__(
        self,
        kind: str,
        tool: AnyTool,
        original: AnyTool | None = None,
        hooks: Hooks | None = None,
        workspace: Workspace | None = None,
    ) -> None:
        if tool.workspace and workspace is None and kind != "check":
            raise InvalidInput(
                f"{tool.name} has workspace=True, so it can only be a tool of an agent with a workspace=."
            )
        self.workspace = workspace if tool.workspace else None
        self.hooks = hooks or Hooks()
        if before := self.hooks.before_tool:
            callables.check_takes(before, ("ctx", "name", "arguments"), "The hook before_tool=")
            callables.check_returns(before, "The hook before_tool=")
        if after := self.hooks.after_tool:
            callables.check_takes(after, ("ctx", "name", "arguments", "result"), "The hook after_tool=")
        self.kind = kind
        self.tool = tool
        self._signature = None if kind == "notice" else (original or tool).signature
        names = _NOTICE_VALUES if self._signature is None else self._signature.names
        if original is not None and names is not None:
            names = (*names, "result")

        def bind(function: Callable[..., Any] | None, option: str) -> CallbackBinding | None:
            if function is None:
                return None
            what = f"{option}= of {(original or tool).name}"
            if option in ("reconcile", "key", "approval"):
                callables.check_returns(function, what)
            bound, omitted = (self._signature.bound, self._signature.omitted) if self._signature else ({}, {})
            return CallbackBinding(function, names, what, bound, omitted)

        self._call: CallbackBinding | None = None
        if kind in ("notice", "undo"):
            option = "on" if kind == "notice" else "compensate"
            if tool.approval or tool.key or tool.compensation:
                raise InvalidInput(
                    f"{tool.name} serves as {option}=, so it cannot have approval=, key= or compensate=."
                )
            self._call = bind(tool.function, option)
        self.reconcile = bind(tool.reconcile, "reconcile")
        self.key = bind(tool.key, "key")
        self.approval = bind(tool.approval if callable(tool.approval) else None, "approval")

    def values(self, lease: Lease, arguments: Any = None) -> dict[str, Any]:
        """The step's arguments, or a hook's in their place, validated. Raises `BadArguments`."""
        if self._signature is None:
            notice = read_notice(lease)
            return vars(notice) | {"notice": notice}
        if arguments is None:
            arguments = lease.input()["arguments"] if self.kind == "check" else lease.input()
        values = self._signature.validate(arguments)
        return {"result": lease.given()} | values if self.kind == "undo" else values

    def public(self, values: dict[str, Any]) -> dict[str, Any]:
        """Those of a call's values that may be journaled and shown."""
        return values if self._signature is None else self._signature.public(values)

    @property
    def takes_context(self) -> bool:
        return self._call is not None or self.tool.signature.context_parameter is not None

    def arrange(self, values: dict[str, Any], context: Context | None) -> tuple[list[Any], dict[str, Any]]:
        if self._call is None or context is None:
            return self.tool.signature.arrange(values, context)
        return self._call.arrange(values, context)
