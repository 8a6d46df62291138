"""Pi Durable: one Node process with SQLite inside it. It is a library, so pi_worker.mjs takes runs over HTTP."""

import shutil

from common import HERE, HOST, STEPS, TEXT, VENV, free_ports, npm_version, program

MODULES = VENV / "npm/pi/node_modules"


async def start(site):
    (port,) = free_ports(1)
    label = f"Pi Durable {npm_version(MODULES / '@earendil-works/pi-durable')} (Node, SQLite)"
    # Node looks for packages only in the folders above a module.
    (site.folder / "node_modules").symlink_to(MODULES)
    script = shutil.copy(HERE / "pi_worker.mjs", site.folder)
    site.start("worker", program("node", VENV / "node/bin"), script, HOST, port, STEPS, TEXT)

    def run(_name):
        return site.post(port, "/")

    await site.ready(lambda: run("first"))
    return label, run
