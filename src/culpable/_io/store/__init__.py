"""The run store: a folder of append-only JSON Lines files."""
