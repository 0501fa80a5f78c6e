"""Proves on a few small graphs that the installed LangGraph is followed rightly."""

from culpable_adapters.langgraph.self_test.runner import first_difference

__all__ = ["first_difference"]
