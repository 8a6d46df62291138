"""Put the server together, and run it."""

import asyncio
import gc
import logging
import os
import signal
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from perdure.ops.server import attention, connections, files, fleet, guard, pages, replies, runs, schedules, sessions
from perdure.ops.server.caller import Caller
from perdure.ops.server.chat import served
from perdure.ops.server.tokens import SECRET_VARIABLE, Tokens
from perdure.ops.server.views import conversation, health, lists, tree
from perdure.producers.service import Service
from perdure.state.common import checks
from perdure.state.common.errors import Conflict, InvalidInput, PerdureError, StoreError
from perdure.state.queries import overview

log = logging.getLogger("perdure.server")

_STOP_SECONDS = 5


def build(service: Service, tokens: Tokens) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        sampling = asyncio.create_task(_sample(app, service))
        yield
        sampling.cancel()
        await service.close()

    app = FastAPI(
        title="perdure",
        version=version("perdure"),
        description="Submit, follow and operate durable runs.",
        docs_url=None,  # its pages load scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        responses=replies.ERRORS,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service, app.state.tokens, app.state.samples = service, tokens, health.Samples()
    for module in (runs, sessions, files, attention, schedules, fleet, pages, conversation, health, lists, tree):
        app.include_router(module.router)
    app.include_router(served.router(), prefix="/v1")
    for kind in (PerdureError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, replies.explain)
    app.add_exception_handler(Conflict, _explain_conflict)
    return app


async def _explain_conflict(request: Request, error: Exception) -> Response:
    """A conflict may be with the work of someone whom the caller's token cannot see."""
    message = await Caller(request.app.state.service, request.scope["token"]).without_others(str(error))
    return await replies.explain(request, type(error)(message))


def listen(host: str, port: int, tokens: Tokens) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM))
        if not tokens.required and not guard.is_loopback(str(address[0])):
            raise InvalidInput(
                f"Anyone who can reach {host or 'this host'} could read and change every run, so that address needs "
                f"a token. Set {SECRET_VARIABLE}, or pass --tokens with a file from `perdure tokens add`."
            )
        listener = socket.create_server(address[:2], family=family, backlog=connections.BACKLOG)
        # asyncio sets this only on sockets of its own making. Without it, each reply waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        why = os.strerror(number) if number > 0 else "no such address"
        raise InvalidInput(
            f"Cannot listen on {checks.brief(host)}, port {port} ({why}). Choose another --host or --port."
        ) from None


def run(
    service: Service,
    tokens: Tokens,
    listener: socket.socket,
    hosts: Sequence[str],
    origins: Sequence[str],
    max_body: int,
) -> None:
    app = build(service, tokens)
    address, port = listener.getsockname()[:2]
    app.add_middleware(guard.Guard, tokens, hosts, origins, not guard.is_loopback(address), max_body)
    most = connections.make_room()
    server = connections.Server(
        uvicorn.Config(
            app,
            http=connections.limited_to(most),
            backlog=connections.ACCEPT_BATCH,
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=_STOP_SECONDS,
        )
    )
    app.state.is_stopping = lambda: server.should_exit
    # uvicorn raises the signal again once it has stopped, and a stop that was asked for is no failure.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    shown = f"[{address}]" if ":" in address else address
    log.info("The server is ready on http://%s:%d, for Redis at %s", shown, port, service.store.location)
    if most < connections.MOST_CONNECTIONS:
        log.info("It takes up to %d connections. For more, raise the limit on open files.", most)
    if not tokens.required:
        log.info("It has no tokens, so any program on this machine can use it.")
    if origins and not tokens.required:
        log.warning("With no tokens, the pages of %s can read and change every run.", ", ".join(origins))
    gc.freeze()  # or a full collection of the imported modules would now and then hold up a reply
    server.run([listener])
    log.info("The server has stopped")


async def _sample(app: FastAPI, service: Service) -> None:
    try:
        await overview.read(service.pipelines)
    except StoreError as error:
        # It stays up, so that perdure_redis_up can say so.
        log.error("%s", error)
    await app.state.samples.collect(service)
