"""What a comparison can conclude."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass

MARGIN = 4
"""How many times larger, or more frequent, than in the nudged runs a difference may be and still count as rounding."""
MOST_EXCUSED = 1 / 3
"""Where rounding has to excuse a larger share of an output, the rest shows too little."""


class Verdict(str, enum.Enum):
    MATCH = "match"
    MISMATCH = "mismatch"
    NOTHING_SHOWN = "nothing shown"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    error: float | None
    """The norm of the difference over the expected norm. None where that is no finite number."""
    reason: str
    """Empty for a match that needs no remark."""


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """For several outputs: they match only if each does."""
    found = set(verdicts) or {Verdict.NOTHING_SHOWN}
    return next(one for one in (Verdict.MISMATCH, Verdict.NOTHING_SHOWN, Verdict.MATCH) if one in found)
