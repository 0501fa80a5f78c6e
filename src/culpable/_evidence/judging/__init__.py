"""Putting questions to a judge."""
