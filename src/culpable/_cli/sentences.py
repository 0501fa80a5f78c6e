"""Finds a prompt's sentence in the files of the working folder."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

_SUFFIXES = (".py", ".txt", ".md", ".yaml", ".yml", ".toml", ".j2", ".jinja", ".jinja2", ".prompt")
_NOT_THE_APPLICATIONS = ("node_modules", "site-packages", "__pycache__")
_MOST_FOLDERS = 5000
_MOST_FILES = 5000
_LARGEST = 1_000_000
_FEWEST_WORDS = 3
_MOST_PLACES = 3


def places_of(sentence: str) -> list[str]:
    """Return `path:line` of the first few files that hold a sentence, however it is wrapped."""
    words = re.findall(r"\w+", sentence)[:40]
    if len(words) < _FEWEST_WORDS:
        return []
    pattern = re.compile(r"(?:\\n|\W)++".join(words))
    places = []
    # Markdown comes last, since an earlier write-up holds the sentence too.
    paths = sorted(islice(_files(), _MOST_FILES), key=lambda path: path.suffix == ".md")
    for path in paths:
        try:
            if not path.is_file() or path.stat().st_size > _LARGEST:
                continue
            text = path.read_text(encoding="utf-8", errors="replace")
        except OSError:
            continue
        if found := pattern.search(text):
            line = text.count("\n", 0, found.start()) + 1
            places.append(f"{path.as_posix()}:{line}")
    return places[:_MOST_PLACES]


def _files() -> Iterator[Path]:
    for folder, folders, names in islice(os.walk("."), _MOST_FOLDERS):
        folders[:] = sorted(
            name for name in folders if name[0] != "." and name not in _NOT_THE_APPLICATIONS
        )
        for name in sorted(names):
            if name.endswith(_SUFFIXES):
                yield Path(folder, name)
