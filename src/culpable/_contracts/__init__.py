"""Contracts: what a step accepts or returns, held against JSON data without coercion."""

from culpable._contracts.contract import Contract

__all__ = ["Contract"]
