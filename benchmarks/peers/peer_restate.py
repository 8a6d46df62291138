"""Restate: one server, and one Python service that it calls over HTTP/2."""

import logging
import os
import sys

import restate
import uvloop
from common import HOST, STEPS, TEXT, VENV, free_ports, npm_version, program

PACKAGES = VENV / "npm/restate/node_modules/@restatedev"
service = restate.Service("bench")


async def step() -> str:
    return TEXT


@service.handler()
async def chain(ctx: restate.Context, name: str) -> int:
    return sum([len(await ctx.run_typed("step", step)) for _ in range(STEPS)])


async def start(site):
    node, admin, ingress, worker = free_ports(4)
    settings = {
        "RESTATE_BIND_IP": HOST,
        "RESTATE_ADVERTISED_HOST": HOST,
        "RESTATE_LISTEN_MODE": "tcp",
        "RESTATE_BIND_PORT": str(node),
        "RESTATE_ADMIN__BIND_PORT": str(admin),
        "RESTATE_INGRESS__BIND_PORT": str(ingress),
        "RESTATE_DISABLE_TELEMETRY": "true",
        "RESTATE_LOG_FILTER": "warn",
    }
    # The binary itself, because the package's Node launcher would leave it running when killed.
    server = program("restate-server", *PACKAGES.glob("restate-server-*/bin"))
    site.start("restate", server, "--no-logo", env=os.environ | settings)
    site.start("worker", sys.executable, __file__, worker)
    await site.ready(lambda: site.post(admin, "/deployments", {"uri": f"http://{HOST}:{worker}"}))

    def run(name):
        return site.post(ingress, "/bench/chain", name)

    await site.ready(lambda: run("first"))
    return f"Restate {npm_version(PACKAGES / 'restate-server')} (Python SDK)", run


if __name__ == "__main__":
    # restate.serve takes no log level, and would write a line for each request.
    logging.disable(logging.INFO)
    uvloop.run(restate.serve(restate.app([service]), host=HOST, port=int(sys.argv[1])))
