"""Finds which keys of the state a node or a router reads."""
