"""AI agents that survive crashes, deploys and outages.

Each name is loaded on first use, so that a producer never pays for what only a worker needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "consumers.agent": ("Agent",),
    "consumers.app": ("App",),
    "consumers.context": ("Context",),
    "consumers.errors": ("SignalTimeout", "ToolError", "Transient"),
    "consumers.limits": ("Limit",),
    "consumers.notices": ("Notice",),
    "consumers.retry": ("Retry",),
    "consumers.schedule": ("Schedule",),
    "consumers.tool": ("Tool", "tool"),
    "consumers.verdicts": ("Done", "NotDone", "Unknown"),
    "ops.admin": ("Admin",),
    "producers.async_client": ("AsyncBatch", "AsyncClient", "AsyncRun", "AsyncSession"),
    "producers.client": ("Batch", "Client", "Run", "Session"),
    "state.errors": (
        "ArchiveUnavailable", "Conflict", "CorruptData", "ForeignSession", "IncompatibleStore", "InvalidInput",
        "NeedsAttention", "NotFound", "PerdureError", "RunCancelled", "RunError", "RunFailed", "SessionBusy",
        "StoreError", "StoreFull", "StoreUnavailable", "WaitTimeout", "WrongKey",
    ),
    "state.exchanges": ("Message", "ToolCall"),
    "consumers.hooks": ("Compaction", "Hooks"),
    "consumers.mcp_server": ("MCPServer",),
    "state.documents": ("Document",),
    "state.prompts": ("File",),
    "state.usage": ("Budget", "Usage"),
    "state.views": ("Approval", "ItemResult", "RunInfo", "Status", "StepInfo"),
}  # fmt: skip
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}

if TYPE_CHECKING:
    from perdure.consumers.agent import Agent as Agent
    from perdure.consumers.app import App as App
    from perdure.consumers.context import Context as Context
    from perdure.consumers.errors import SignalTimeout as SignalTimeout
    from perdure.consumers.errors import ToolError as ToolError
    from perdure.consumers.errors import Transient as Transient
    from perdure.consumers.hooks import Compaction as Compaction
    from perdure.consumers.hooks import Hooks as Hooks
    from perdure.consumers.limits import Limit as Limit
    from perdure.consumers.mcp_server import MCPServer as MCPServer
    from perdure.consumers.notices import Notice as Notice
    from perdure.consumers.retry import Retry as Retry
    from perdure.consumers.schedule import Schedule as Schedule
    from perdure.consumers.tool import Tool as Tool
    from perdure.consumers.tool import tool as tool
    from perdure.consumers.verdicts import Done as Done
    from perdure.consumers.verdicts import NotDone as NotDone
    from perdure.consumers.verdicts import Unknown as Unknown
    from perdure.ops.admin import Admin as Admin
    from perdure.producers.async_client import AsyncBatch as AsyncBatch
    from perdure.producers.async_client import AsyncClient as AsyncClient
    from perdure.producers.async_client import AsyncRun as AsyncRun
    from perdure.producers.async_client import AsyncSession as AsyncSession
    from perdure.producers.client import Batch as Batch
    from perdure.producers.client import Client as Client
    from perdure.producers.client import Run as Run
    from perdure.producers.client import Session as Session
    from perdure.state.documents import Document as Document
    from perdure.state.errors import ArchiveUnavailable as ArchiveUnavailable
    from perdure.state.errors import Conflict as Conflict
    from perdure.state.errors import CorruptData as CorruptData
    from perdure.state.errors import ForeignSession as ForeignSession
    from perdure.state.errors import IncompatibleStore as IncompatibleStore
    from perdure.state.errors import InvalidInput as InvalidInput
    from perdure.state.errors import NeedsAttention as NeedsAttention
    from perdure.state.errors import NotFound as NotFound
    from perdure.state.errors import PerdureError as PerdureError
    from perdure.state.errors import RunCancelled as RunCancelled
    from perdure.state.errors import RunError as RunError
    from perdure.state.errors import RunFailed as RunFailed
    from perdure.state.errors import SessionBusy as SessionBusy
    from perdure.state.errors import StoreError as StoreError
    from perdure.state.errors import StoreFull as StoreFull
    from perdure.state.errors import StoreUnavailable as StoreUnavailable
    from perdure.state.errors import WaitTimeout as WaitTimeout
    from perdure.state.errors import WrongKey as WrongKey
    from perdure.state.exchanges import Message as Message
    from perdure.state.exchanges import ToolCall as ToolCall
    from perdure.state.prompts import File as File
    from perdure.state.usage import Budget as Budget
    from perdure.state.usage import Usage as Usage
    from perdure.state.views import Approval as Approval
    from perdure.state.views import ItemResult as ItemResult
    from perdure.state.views import RunInfo as RunInfo
    from perdure.state.views import Status as Status
    from perdure.state.views import StepInfo as StepInfo
else:
    __all__ = sorted(_HOME_OF)

    def __getattr__(name: str) -> object:
        if name not in _HOME_OF:
            raise AttributeError(f"module 'perdure' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"perdure.{_HOME_OF[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
