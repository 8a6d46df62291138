"""Read a file of JSON Lines, as editors save them."""

import json
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

from perdure.state.common.errors import InvalidInput


class BadLine(InvalidInput):
    def __init__(self, number: int, problem: str) -> None:
        super().__init__(f"Line {number}: {problem.rstrip('.')}. Nothing was stored.")


def read(file: IO[bytes], longest: int) -> Iterator[tuple[int, Any]]:
    """Each line's number and value. Blank lines are passed over."""
    for number, line in enumerate(iter(partial(file.readline, longest + 1), b""), 1):
        if len(line) > longest:
            raise BadLine(number, f"it is longer than {longest >> 20} MiB")
        try:
            if text := line.decode("utf-8-sig").strip():
                yield number, json.loads(text)
        except UnicodeDecodeError:
            raise BadLine(number, "it is not UTF-8 text. Save the file as UTF-8, uncompressed") from None
        except RecursionError:
            raise BadLine(number, "it is nested too deeply") from None
        except ValueError as error:
            why = f"{error.msg}, at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise BadLine(number, f"it is not JSON ({why}). Put one whole JSON value on each line") from None
