"""Programs other than perdure, which end with the test."""

import subprocess
from pathlib import Path

from support.server import die_with_parent
from support.site import TESTS

ROOT = Path(TESTS).parent


def start(stack, command, log, **options):
    output = stack.enter_context(open(log, "w"))  # noqa: SIM115
    process = subprocess.Popen(command, stdout=output, stderr=output, preexec_fn=die_with_parent, **options)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=die_with_parent, **options)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-5000:]
    return done.stdout
