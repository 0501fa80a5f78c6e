"""Reads a scorecard that `culpable score --json` saved."""

import itertools
import os

from culpable._io.formats.records import records_in
from culpable._io.formats.sources import Source, Unreadable
from culpable._model.errors import InputError
from culpable._model.text import one_line
from culpable._scores.scorecard import FORMAT_KEY, Scorecard


def saved_in(source: Source) -> Scorecard | None:
    """The scorecard in a file, or `None` if it is for the reader of runs to deal with."""
    if not source.can_be_read_twice or os.path.isdir(source.path):
        return None
    try:
        head = source.head()
        # A tool may have sorted the keys.
        if f'"{FORMAT_KEY}"' not in head and '"causes"' not in head[:64]:
            return None
        records = list(itertools.islice(records_in(source.chunks()), 2))
    except (Unreadable, ImportError, ValueError):
        return None
    first = records[0]
    try:
        if first.fault:
            raise InputError(f"the scorecard cannot be read: {first.fault}")
        if not isinstance(first.value, dict) or FORMAT_KEY not in first.value:
            return None
        if len(records) > 1:
            raise InputError(f"{records[1].place}: a scorecard must be alone in its file")
        return Scorecard.from_dict(first.value)
    except InputError as error:
        raise InputError(one_line(f"{source.name}: {error}")) from None
