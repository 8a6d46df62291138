"""AI agents that survive crashes, deploys and outages.

Each name is loaded on first use, so that a producer never pays for what only a worker needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "consumers.definitions.agent": ("Agent",),
    "consumers.definitions.app": ("App",),
    "consumers.definitions.ask_user": ("ask_user",),
    "consumers.definitions.context": ("Context",),
    "consumers.errors": ("SignalTimeout", "ToolError", "Transient"),
    "consumers.definitions.limits": ("Limit",),
    "consumers.definitions.notices": ("Notice",),
    "consumers.definitions.retry": ("Retry",),
    "consumers.definitions.schedule": ("Schedule",),
    "consumers.definitions.tool": ("Tool", "tool"),
    "consumers.definitions.verdicts": ("Done", "NotDone", "Unknown"),
    "consumers.worker.background": ("Worker",),
    "ops.admin.client": ("Admin",),
    "producers.async_client": ("AsyncBatch", "AsyncClient", "AsyncRun", "AsyncSession"),
    "producers.client": ("Batch", "Client", "Run", "Session"),
    "producers.schedules": ("ScheduleInfo",),
    "state.common.errors": (
        "ArchiveUnavailable", "Conflict", "CorruptData", "ForeignSession", "IncompatibleStore", "InvalidInput",
        "InvalidResult", "NeedsAttention", "NotFound", "PerdureError", "RunCancelled", "RunError", "RunFailed",
        "SessionBusy", "StoreError", "StoreFull", "StoreUnavailable", "WaitTimeout", "WrongKey",
    ),
    "state.model.exchanges": ("Message", "ToolCall"),
    "consumers.definitions.hooks": ("Compaction", "Hooks"),
    "consumers.definitions.mcp_server": ("MCPServer",),
    "state.model.documents": ("Document",),
    "state.model.prompts": ("File",),
    "state.model.questions": ("Question",),
    "state.model.reruns": ("Effect",),
    "state.model.usage": ("Budget", "Usage"),
    "state.model.views": ("Approval", "ItemResult", "Progress", "RunInfo", "Status", "StepInfo"),
}  # fmt: skip
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}

if TYPE_CHECKING:
    from perdure.consumers.definitions.agent import Agent as Agent
    from perdure.consumers.definitions.app import App as App
    from perdure.consumers.definitions.ask_user import ask_user as ask_user
    from perdure.consumers.definitions.context import Context as Context
    from perdure.consumers.definitions.hooks import Compaction as Compaction
    from perdure.consumers.definitions.hooks import Hooks as Hooks
    from perdure.consumers.definitions.limits import Limit as Limit
    from perdure.consumers.definitions.mcp_server import MCPServer as MCPServer
    from perdure.consumers.definitions.notices import Notice as Notice
    from perdure.consumers.definitions.retry import Retry as Retry
    from perdure.consumers.definitions.schedule import Schedule as Schedule
    from perdure.consumers.definitions.tool import Tool as Tool
    from perdure.consumers.definitions.tool import tool as tool
    from perdure.consumers.definitions.verdicts import Done as Done
    from perdure.consumers.definitions.verdicts import NotDone as NotDone
    from perdure.consumers.definitions.verdicts import Unknown as Unknown
    from perdure.consumers.errors import SignalTimeout as SignalTimeout
    from perdure.consumers.errors import ToolError as ToolError
    from perdure.consumers.errors import Transient as Transient
    from perdure.consumers.worker.background import Worker as Worker
    from perdure.ops.admin.client import Admin as Admin
    from perdure.producers.async_client import AsyncBatch as AsyncBatch
    from perdure.producers.async_client import AsyncClient as AsyncClient
    from perdure.producers.async_client import AsyncRun as AsyncRun
    from perdure.producers.async_client import AsyncSession as AsyncSession
    from perdure.producers.client import Batch as Batch
    from perdure.producers.client import Client as Client
    from perdure.producers.client import Run as Run
    from perdure.producers.client import Session as Session
    from perdure.producers.schedules import ScheduleInfo as ScheduleInfo
    from perdure.state.common.errors import ArchiveUnavailable as ArchiveUnavailable
    from perdure.state.common.errors import Conflict as Conflict
    from perdure.state.common.errors import CorruptData as CorruptData
    from perdure.state.common.errors import ForeignSession as ForeignSession
    from perdure.state.common.errors import IncompatibleStore as IncompatibleStore
    from perdure.state.common.errors import InvalidInput as InvalidInput
    from perdure.state.common.errors import InvalidResult as InvalidResult
    from perdure.state.common.errors import NeedsAttention as NeedsAttention
    from perdure.state.common.errors import NotFound as NotFound
    from perdure.state.common.errors import PerdureError as PerdureError
    from perdure.state.common.errors import RunCancelled as RunCancelled
    from perdure.state.common.errors import RunError as RunError
    from perdure.state.common.errors import RunFailed as RunFailed
    from perdure.state.common.errors import SessionBusy as SessionBusy
    from perdure.state.common.errors import StoreError as StoreError
    from perdure.state.common.errors import StoreFull as StoreFull
    from perdure.state.common.errors import StoreUnavailable as StoreUnavailable
    from perdure.state.common.errors import WaitTimeout as WaitTimeout
    from perdure.state.common.errors import WrongKey as WrongKey
    from perdure.state.model.documents import Document as Document
    from perdure.state.model.exchanges import Message as Message
    from perdure.state.model.exchanges import ToolCall as ToolCall
    from perdure.state.model.prompts import File as File
    from perdure.state.model.questions import Question as Question
    from perdure.state.model.reruns import Effect as Effect
    from perdure.state.model.usage import Budget as Budget
    from perdure.state.model.usage import Usage as Usage
    from perdure.state.model.views import Approval as Approval
    from perdure.state.model.views import ItemResult as ItemResult
    from perdure.state.model.views import Progress as Progress
    from perdure.state.model.views import RunInfo as RunInfo
    from perdure.state.model.views import Status as Status
    from perdure.state.model.views import StepInfo as StepInfo
else:
    __all__ = sorted(_HOME_OF)

    def __getattr__(name: str) -> object:
        if name not in _HOME_OF:
            raise AttributeError(f"module 'perdure' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"perdure.{_HOME_OF[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
