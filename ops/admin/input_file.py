"""Submit a file of inputs, one on each line, as a batch."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO, Any, cast

from perdure.producers import submissions, submitter
from perdure.producers.service import Service
from perdure.producers.submissions import SubmitOptions
from perdure.state.commands.client import Accepted, Submission
from perdure.state.common import checks, codec, json_lines
from perdure.state.common.errors import InvalidInput
from perdure.state.common.json_lines import BadLine
from perdure.state.lifecycle.archiver import Progress

_LONGEST_LINE = 64 * 1024 * 1024
_AT_ONCE = 200
_OPTIONS = ("session", "key", "principal", "tenant", "metadata", "queue", "delay", "deadline")


@dataclass
class Submitted:
    batch: str
    new: int = 0
    known: int = 0
    """The inputs that had been submitted before."""


class InputFile:
    """`field` is 'prompt' for an agent, or 'arguments' for a task. A line's own options override the others."""

    def __init__(self, file: IO[bytes], target: str, field: str, batch: str, options: SubmitOptions) -> None:
        self._file, self._start = file, file.tell()
        self._target, self._field, self._batch, self._options = target, field, batch, options

    async def submit(self, service: Service, progress: Progress) -> Submitted:
        total = await self._check(service)
        outcome, lines = Submitted(self._batch), self._read()
        while group := [submission for _, submission in islice(lines, _AT_ONCE)]:
            ids = await asyncio.gather(*map(service.submit, group))
            new = sum(id == submission.run for id, submission in zip(ids, group, strict=True))
            outcome.new, outcome.known = outcome.new + new, outcome.known + len(group) - new
            progress(outcome.new + outcome.known, total)
        return outcome

    async def _check(self, service: Service) -> int:
        total, lines, fingerprints, owners = 0, self._read(), dict[str | None, str](), dict[str, str]()
        while group := list(islice(lines, _AT_ONCE)):
            stored = await asyncio.gather(*(_earlier(service, each) for _, each in group))
            for (number, each), earlier in zip(group, stored, strict=True):
                own = each.fingerprint()
                if fingerprints.setdefault(each.key, own) != own or (
                    earlier and earlier.run and earlier.fingerprint != own
                ):
                    raise BadLine(number, f"the key {checks.brief(each.key)} names other work. Use a new key")
                shared = each.session is not None and each.principal is not None
                if (earlier and earlier.refusal) or (
                    shared and owners.setdefault(str(each.session), str(each.principal)) != each.principal
                ):
                    raise BadLine(number, "its session belongs to another principal")
            total += len(group)
        if not total:
            raise InvalidInput("The file has no inputs. Put one JSON value on each line.")
        return total

    def _read(self) -> Iterator[tuple[int, Submission]]:
        self._file.seek(self._start)
        repeats: Counter[str] = Counter()
        for index, (number, line) in enumerate(json_lines.read(self._file, _LONGEST_LINE)):
            try:
                submission = self._submission(line)
            except InvalidInput as error:
                raise BadLine(number, str(error)) from None
            # By its content and not its place, so that lines can be added, removed and moved between two runs.
            repeats[content := submission.fingerprint()] += 1
            key = submission.key or f"line {content} {repeats[content]} of {self._batch}"
            yield number, replace(submission, key=key, batch=self._batch, batch_index=index)

    def _submission(self, line: Any) -> Submission:
        if isinstance(line, str) and self._field == "prompt":
            line = {"prompt": line}
        if not isinstance(line, dict) or self._field not in line:
            example = {"prompt": "Refund order 7"} if self._field == "prompt" else {"arguments": {"order_id": "7"}}
            raise InvalidInput(f"it has no {self._field}. Write it like {codec.as_text(example)}")
        if unknown := line.keys() - {self._field, *_OPTIONS}:
            raise InvalidInput(
                f"there is no field {checks.brief(min(unknown))}. Use {self._field}, {', '.join(_OPTIONS)}"
            )
        options = cast(
            SubmitOptions, self._options | {name: line[name] for name in _OPTIONS if line.get(name) is not None}
        )
        prepare = submissions.for_agent if self._field == "prompt" else submissions.for_task
        return prepare(self._target, line[self._field], options)


async def _earlier(service: Service, submission: Submission) -> Accepted | None:
    return (await submitter.find(await submitter.place(service.pipelines, submission), submission))[1]
