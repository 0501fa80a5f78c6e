"""The monitor: it starts runs, has them diagnosed, and delivers their verdicts."""
