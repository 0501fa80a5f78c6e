"""Finds where a large JSON value ends, many times faster than parsing it."""

_NO_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_AS_PARENTHESES = bytes.maketrans(b"[{]}", b"(())")
_MOST_ROUNDS = 500


class Brackets:
    """Counts the brackets outside strings, in the pieces of one value's text."""

    def __init__(self) -> None:
        self._depth = 0
        self._in_string = False
        self._escape = ""

    def close_in(self, piece: str) -> bool:
        """Whether the value may end in this piece. The first piece is known not to hold its end."""
        piece = (self._escape + piece).replace("\\\\", "").replace('\\"', "")
        self._escape = "\\" * piece.endswith("\\")
        parts = piece.split('"')
        outside = "".join(parts[self._in_string :: 2]).encode("ascii", "ignore")
        self._in_string ^= len(parts) % 2 == 0
        unpaired = outside.translate(_AS_PARENTHESES, _NO_BRACKETS)
        for _ in range(_MOST_ROUNDS):
            if b"()" not in unpaired:
                break
            unpaired = unpaired.replace(b"()", b"")
        closing = unpaired.count(b")")
        closes = 0 < self._depth <= closing
        self._depth += len(unpaired) - 2 * closing
        return closes
