"""The values that a step states, and whether what it was given bears them out.

`mentions.py` reads the values in a text, and `claims.py` picks those that an output asserts.

- The signs then search for them, which is cheap: `introduced.py`, `prompts.py`, `search.py`,
  `near_copies.py`.
- `grounded` parses the sources and allows for arithmetic, which is thorough: `sources.py`,
  `figures.py`, `arithmetic.py`, `calendar.py`.
"""
