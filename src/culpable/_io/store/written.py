"""What a writer knows of the pieces in the file that it is adding to."""

import enum
import sys
from collections import Counter
from hashlib import sha256
from typing import Any, TypeAlias

_MOST_PIECES = 200_000
_MOST_REMEMBERED_BYTES = 16 * 2**20
_BYTES_TO_REMEMBER = 400
_BYTES_IN_A_KEY = 512

Packed: TypeAlias = tuple[Any, int, int]
"""How to write a value, the size of that, and the size of the whole value.

The first is the number of a piece, a small piece to be written in place, or `None` for the value.
"""


class PartKind(enum.Enum):
    """How a part of a long list was written."""

    WHOLE = enum.auto()
    """As one piece, with its items in it."""
    SPLIT = enum.auto()
    """With a piece for each item."""
    LARGE = enum.auto()
    """As `SPLIT`, and too large to be remembered by its content."""


def digest_of(piece: bytes) -> bytes:
    """Return the hash by which a piece's JSON is known."""
    return sha256(piece).digest()


class Written:
    """The pieces that this process knows one file to hold.

    Args:
        file: The file's token, which tells its pieces from those of others.
    """

    def __init__(self, file: str) -> None:
        self.file = file
        self.without_spare: dict[bytes, int] = {}
        """By its digest, the number of each piece that must be written again to be used again."""
        self.complete: dict[bytes, int] = {}
        """The same for the pieces that have their spare."""
        self.large: dict[bytes, int] = {}
        """The same for the pieces of large values, which may be used again without one."""
        self.parts: dict[int, PartKind] = {}
        """The parts of long lists, by the likeness of their first item. These are only hints."""
        self.knows_all_lists = True
        """`False` if another process has written lines, whose lists are not in `parts`."""
        self._uses: Counter[int] = Counter()
        self._remembered: dict[object, tuple[str | bytes, Packed]] = {}
        """Texts and marshalled messages that are complete pieces, and need not be split again."""
        self._remembered_bytes = 0

    def learn(self, number: int, piece: bytes, is_complete: bool) -> None:
        """Note the JSON of a piece that another process wrote."""
        self.knows_all_lists = False
        digest = digest_of(piece)
        if is_complete:
            self.complete[digest] = number
        else:
            self.without_spare[digest] = number

    def has(self, digest: bytes) -> bool:
        """Whether the file holds the piece with this digest, with or without its spare."""
        return digest in self.complete or digest in self.without_spare

    def count_use(self, sample: str | bytes) -> int:
        """Note a use of the large value that has this in it. Return the number of uses so far."""
        self._uses[hash(sample)] += 1
        return self._uses[hash(sample)]

    def remember(self, content: str | bytes, packed: Packed) -> None:
        """Note which complete piece a text or some marshalled messages are."""
        size = sys.getsizeof(content) + _BYTES_TO_REMEMBER
        if size > _MOST_REMEMBERED_BYTES // 2:
            return
        self._remembered_bytes += size
        if self._remembered_bytes > _MOST_REMEMBERED_BYTES:
            self._remembered.clear()
            self._remembered_bytes = size
        self._remembered[_key_of(content)] = content, packed

    def recall(self, content: str | bytes) -> Packed | None:
        """Return what `remember` was given for this content, unless it has been forgotten."""
        found = self._remembered.get(_key_of(content))
        if found and found[0] == content:
            return found[1]
        return None

    def is_full(self) -> bool:
        """Whether this takes as much memory as it may."""
        pieces = len(self.without_spare) + len(self.complete) + len(self.large)
        return pieces + len(self.parts) > _MOST_PIECES

    def forget(self) -> None:
        """Have the next line write all its pieces anew."""
        self.without_spare.clear()
        self.complete.clear()
        self.large.clear()
        self._uses.clear()
        self.parts.clear()
        self._remembered.clear()
        self._remembered_bytes = 0


def _key_of(content: str | bytes) -> object:
    """Return a short key. To hash all of an image takes ten times as long as to compare it."""
    return len(content), hash(content[:_BYTES_IN_A_KEY])
