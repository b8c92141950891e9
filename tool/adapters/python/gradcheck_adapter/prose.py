"""Where a framework says why it refuses a call only in words, the table in its folder reads them. An exception that
no row knows is a failure."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple


class Phrase(NamedTuple):
    # "no_gradient", "no_compiler", or the ways that have no rule for the call.
    meanings: str
    words: str = ""  # A pattern.
    kinds: type[BaseException] | tuple[type[BaseException], ...] = Exception

    def fits(self, error: BaseException) -> bool:
        text = f"{type(error).__name__}: {error}"
        return isinstance(error, self.kinds) and re.search(self.words, text, re.IGNORECASE) is not None


def means(error: BaseException, meaning: str, table: Sequence[Phrase]) -> bool:
    return any(meaning in phrase.meanings.split() and phrase.fits(error) for phrase in table)
