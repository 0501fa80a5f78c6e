"""Counts what agents do in good runs, for a baseline to learn its rules from.

Only `_baseline` reads these counts. They are taken here because a scorecard saves them.
"""
