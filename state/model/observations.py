"""What a workflow has seen of operations that overlapped, in the order in which it saw it.

A record is a list of operation ids, with spaces between them. A plain id says that the workflow was given that
operation's outcome, together with the others of its record. The signs below mark the rest. An id's last record counts.
"""

from collections import deque
from collections.abc import Iterable

ABANDONED, PATCHED, UNPATCHED, WAIVED = "-", "+", "!", "="
BEATEN = "?"
"""It was in a race with the outcome of its record, and stays as it was."""


def race_of(loser: str) -> str:
    """The id that is waived when an operator lets an operation win a race that it has lost."""
    return f"{loser}/race"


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
        self.losers: dict[int, list[str]] = {}
        """By record, the operations that it beat, or that were abandoned once the workflow had seen it."""
        self._latest_given = -1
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

    def losers_to(self, winner: str) -> list[str]:
        """Without those that an operator has let race again."""
        return [loser for loser in self.losers.get(self.expected[winner], ()) if race_of(loser) not in self.patches]

    def _read(self, item: str, number: int) -> None:
        sign, operation = item[0], item.lstrip(ABANDONED + BEATEN + PATCHED + UNPATCHED + WAIVED)
        if sign in (ABANDONED, BEATEN):
            self.losers.setdefault(self._latest_given, []).append(operation)
        if sign == BEATEN:
            return
        self.expected.pop(operation, None)
        self.abandoned.discard(operation)
        self.required.discard(operation)
        if sign in (PATCHED, UNPATCHED, WAIVED):
            self.patches[operation] = sign != UNPATCHED
            self.required |= {operation} if sign == PATCHED else set()
        elif sign == ABANDONED:
            self.abandoned.add(operation)
        else:
            self.expected[operation] = self._latest_given = number
