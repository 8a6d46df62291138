"""The `perdure` command."""

import logging
import re
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from perdure.ops.cli import attention, data, look, prove, queues, schedules, serve, sessions, steer, submit, tail, work
from perdure.ops.printing import complain
from perdure.ops.telemetry import logs
from perdure.state.common.errors import PerdureError
from perdure.state.common.redaction import redact


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """A usage error quotes the argument that is out of place, which may be a URL with its password."""
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            error.message = re.sub(r"(?<=://).*@", "***@", redact(error.message))
            raise


cli = typer.Typer(
    cls=_Commands,
    help="AI agents that survive crashes, deploys and outages.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    work.demo, work.run, work.worker, submit.submit, submit.enqueue, submit.retry, submit.rerun,
    steer.cancel, steer.signal, steer.pause, steer.resume, look.status, look.pending, look.runs,
    look.show, tail.tail, sessions.files, sessions.fork,
    look.actions, serve.serve, prove.verify, prove.drill, look.doctor,
    data.archive, data.export, data.erase, data.migrate, data.move,
):  # fmt: skip
    cli.command()(command)
cli.add_typer(attention.parked, name="parked")
cli.add_typer(attention.uncertain, name="uncertain")
cli.add_typer(steer.approvals, name="approvals")
cli.add_typer(steer.questions, name="questions")
cli.add_typer(queues.queues, name="queues")
cli.add_typer(schedules.schedules, name="schedules")
cli.add_typer(serve.tokens, name="tokens")
cli.command("import")(data.import_)
cli.add_typer(data.retention, name="retention")
cli.add_typer(data.encryption, name="encryption")
cli.add_typer(work.embedded, name="embedded")


def main() -> None:
    arguments = sys.argv[1:]
    # A script that was saved on Windows leaves a CR after its last word. Data, such as a key, is left as it is.
    if len(arguments) == 1 or (arguments and re.fullmatch(r"--[a-z-]+\r", arguments[-1])):
        arguments[-1] = arguments[-1].removesuffix("\r")
    try:
        cli(arguments, prog_name="perdure")
    except PerdureError as error:
        logging.getLogger("perdure").error("%s", error) if logs.are_json() else complain(redact(str(error)))
        sys.exit(1)
