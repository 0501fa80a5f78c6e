"""Runs a watched graph again. Only a replay imports this package."""

from culpable_adapters.langgraph.replay.target import GraphTarget

__all__ = ["GraphTarget"]
