"""Finds a prompt's sentence in the files of the working folder."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

_SUFFIXES = (".py", ".txt", ".md", ".yaml", ".yml", ".toml", ".j2", ".jinja", ".jinja2", ".prompt")
_NOT_THE_APPLICATIONS = ("node_modules", "site-packages", "__pycache__")
_MOST_FOLDERS = 5000
_MOST_FILES = 5000
_LARGEST = 1_000_000
_FEWEST_WORDS = 3
_NEIGHBOURS = 6
_MOST_PLACES = 3


def places_of(
    sentence: str, before: str = "", after: str = "", *, ids: Sequence[str] = ()
) -> list[str]:
    """Return `path:line` of the first few files that hold a sentence, however it is wrapped.

    Saved output quotes the sentence too. So where some files also have the words around it, only
    those count, and no file does that names the run or its cause, unless it is Python.

    Args:
        sentence: The sentence.
        before: The prompt up to the sentence.
        after: The rest of the prompt.
        ids: The run's id and its fingerprint.
    """
    words = _words_in(sentence)[:40]
    if len(words) < _FEWEST_WORDS:
        return []
    pattern = _pattern_of(words)
    neighbours = (_words_in(before)[-_NEIGHBOURS:], _words_in(after)[:_NEIGHBOURS])
    context = [_pattern_of(each) for each in neighbours if len(each) >= _FEWEST_WORDS]
    places, places_in_context = [], []
    for path in sorted(islice(_files(), _MOST_FILES), key=lambda path: path.suffix != ".py"):
        try:
            if not path.is_file() or path.stat().st_size > _LARGEST:
                continue
            text = path.read_text(encoding="utf-8", errors="replace")
        except OSError:
            continue
        found = pattern.search(text)
        if found is None or (path.suffix != ".py" and any(each in text for each in ids)):
            continue
        line = text.count("\n", 0, found.start()) + 1
        places.append(f"{path.as_posix()}:{line}")
        if any(each.search(text) for each in context):
            places_in_context.append(places[-1])
    return (places_in_context or places)[:_MOST_PLACES]


def _words_in(text: str) -> list[str]:
    return re.findall(r"\w+", text)


def _pattern_of(words: Sequence[str]) -> re.Pattern[str]:
    return re.compile(r"(?:\\n|\W)++".join(words))


def _files() -> Iterator[Path]:
    for folder, folders, names in islice(os.walk("."), _MOST_FOLDERS):
        folders[:] = sorted(
            name for name in folders if name[0] != "." and name not in _NOT_THE_APPLICATIONS
        )
        for name in sorted(names):
            if name.endswith(_SUFFIXES):
                yield Path(folder, name)
