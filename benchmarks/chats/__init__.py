"""Recorded conversations, played again one run a turn through each interface."""
