"""Runs and scores as people read them: in a terminal, and as one HTML page."""
