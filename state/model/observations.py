"""What a workflow has seen of operations that overlapped, in the order in which it saw it.

A record is a list of operation ids, with spaces between them. A plain id says that the workflow was given that
operation's outcome, together with the others of its record. The signs below mark the rest. An id's last record counts.
"""

from collections import deque
from collections.abc import Iterable

ABANDONED, PATCHED, UNPATCHED, WAIVED = "-", "+", "!", "="


class Observations:
    def __init__(self, records: Iterable[str] = ()) -> None:
        self.records = list(records)
        self.abandoned: set[str] = set()
        """Their branches were cancelled first."""
        self.patches: dict[str, bool] = {}
        self.required: set[str] = set()
        """The patches that it took, unless an operator has accepted that the code lacks them."""
        self.expected: dict[str, int] = {}
        """The operations that this entry has yet to be given again, and their records."""
        for number, record in enumerate(self.records):
            for item in record.split():
                self._read(item, number)
        groups: dict[int, list[str]] = {}
        for operation, number in self.expected.items():
            groups.setdefault(number, []).append(operation)
        self.groups = deque(groups.values())
        """The same operations, by record."""

    def take_group(self) -> list[str]:
        for operation in (group := self.groups.popleft()):
            del self.expected[operation]
        return group

    def _read(self, item: str, number: int) -> None:
        sign, operation = item[0], item.lstrip(ABANDONED + PATCHED + UNPATCHED + WAIVED)
        self.expected.pop(operation, None)
        self.abandoned.discard(operation)
        self.required.discard(operation)
        if sign in (PATCHED, UNPATCHED, WAIVED):
            self.patches[operation] = sign != UNPATCHED
            self.required |= {operation} if sign == PATCHED else set()
        elif sign == ABANDONED:
            self.abandoned.add(operation)
        else:
            self.expected[operation] = number
