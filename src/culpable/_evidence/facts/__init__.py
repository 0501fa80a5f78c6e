"""The values that a step states, and whether what it was given bears them out.

`mentions.py` reads the values in a text, with `notations.py` and `units.py`. `claims.py` picks
those that an output asserts.

- The signs then search for them, which is cheap: `introduced.py`, `search.py`, `near_copies.py`.
- `grounded` parses the sources and allows for arithmetic, which is thorough: `sources.py`,
  `fields.py`, `figures.py`, `calendar.py`.
"""
