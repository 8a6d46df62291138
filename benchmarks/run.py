"""Run the benchmarks that are named, or all of them. docs/reference/performance.md gives the method."""

import os
import platform
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

NAMES = (
    "side_by_side",
    "breakdown",
    "overhead",
    "capacity",
    "recovery",
    "timers",
    "open_calls",
    "sleepers",
    "schedules",
    "fan_out",
    "longest_script",
    "long_run",
    "deltas",
    "pages",
    "search",
    "archiving",
    "workspaces",
    "million",
    "cluster",
)


def main(names):
    if unknown := set(names) - set(NAMES):
        sys.exit(f"There is no benchmark {min(unknown)!r}. Use {', '.join(NAMES)}.")
    print(f"{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}, appendfsync always")
    for name in names or NAMES:
        print(f"\n{name}")
        __import__(name).main()


if __name__ == "__main__":
    main(sys.argv[1:])
