"""What a session on a large repository costs in Redis, and how long its commands take."""

import random
import time
from statistics import median

from bench import report

from perdure.workspaces import Git, Sandbox
from support.repositories import commit
from support.site import fresh_site
from support.workspaces import bash, serve

FILES, FILE_BYTES, SESSIONS, INSTALLED, COMMANDS = 3000, 10_000, 10, 30_000, 20
EDIT = bash("git status --short; echo more >> src/7/350.txt; git commit -qam Edit")


def used(site):
    return sum(site.raw.memory_usage(key, samples=0) or 0 for key in site.raw.scan_iter())


def timed(work, *arguments, **options):
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def main():
    with fresh_site() as site:
        chance, folder = random.Random(1), site.folder / "repository"
        commit(folder, {f"src/{n // 50}/{n}.txt": chance.randbytes(FILE_BYTES // 2).hex() for n in range(FILES)})
        do = serve(site, Sandbox(seed=Git(folder), ignore=["node_modules"]))
        first, seed = timed(do, EDIT, session="first"), used(site)
        later = median(timed(do, EDIT, session=str(number)) for number in range(SESSIONS))
        each = (used(site) - seed) / SESSIONS
        report("Redis's memory for the seed", f"{seed / 1e6:.1f} MB")
        report("for each session that commits a small edit", f"{each / 1e3:.0f} kB", "1 MB", each < 1e6)
        report("the first such run, and a later one", f"{first:.1f} s, {later:.1f} s")
        plain = timed(do, *[bash("true")] * COMMANDS, session="0") / COMMANDS
        do(
            bash(
                f"for n in $(seq {INSTALLED // 10}); do mkdir -p node_modules/$n; touch node_modules/$n/{{0..9}}; done"
            )
        )
        installed = timed(do, *[bash("true")] * COMMANDS) / COMMANDS
        report("a command's turn, and with 30,000 ignored files", f"{1000 * plain:.0f} ms, {1000 * installed:.0f} ms")
