"""Contracts: what a step accepts or returns, held against JSON data without coercion."""

from culpable._contracts.contract import Breach, Contract, Examined, Location

__all__ = ["Breach", "Contract", "Examined", "Location"]
