"""Runs a watched graph again. Only a replay imports this package."""

from culpable_adapters.langgraph.replay.context import (
    note_lost_turns,
    note_what_the_caller_left_out,
)
from culpable_adapters.langgraph.replay.overrides import ReplayedTask, overrides_for
from culpable_adapters.langgraph.replay.target import GraphTarget, is_played, is_the_run, isolated
from culpable_adapters.langgraph.replay.tools import copy_for_replay

__all__ = [
    "GraphTarget",
    "ReplayedTask",
    "copy_for_replay",
    "is_played",
    "is_the_run",
    "isolated",
    "note_lost_turns",
    "note_what_the_caller_left_out",
    "overrides_for",
]
