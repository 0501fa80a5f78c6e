"""Runs a watched graph again. Only a replay imports this package."""

from culpable_adapters.langgraph.replay.overrides import ReplayedTask, overrides_in
from culpable_adapters.langgraph.replay.target import GraphTarget, isolated
from culpable_adapters.langgraph.replay.tools import answering

__all__ = ["GraphTarget", "ReplayedTask", "answering", "isolated", "overrides_in"]
