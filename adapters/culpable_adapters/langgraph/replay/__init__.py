"""Runs a watched graph again. Only a replay imports this package."""

from culpable_adapters.langgraph.replay.overrides import ReplayedTask, overrides_for
from culpable_adapters.langgraph.replay.target import GraphTarget, isolated
from culpable_adapters.langgraph.replay.tools import copy_for_replay

__all__ = ["GraphTarget", "ReplayedTask", "copy_for_replay", "isolated", "overrides_for"]
