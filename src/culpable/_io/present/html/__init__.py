"""The report: one HTML page about many runs."""
