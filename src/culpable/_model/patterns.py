"""Regular expressions that are compiled when they are first used.

Compiling one takes up to several milliseconds, and most processes never use most of ours.
"""

import re
from typing import Any, cast


class _Uncompiled:
    """Stands in for a pattern, and keeps each of its methods once that has been asked for."""

    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern = pattern
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, found)
        return found


def lazy_pattern(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Return a stand-in for `re.compile(pattern, flags)`. Call its methods; `re.sub` refuses it.

    Example:
        >>> lazy_pattern(r"[0-9]+").findall("2 of 30")
        ['2', '30']
    """
    return cast(re.Pattern[str], _Uncompiled(pattern, flags))
