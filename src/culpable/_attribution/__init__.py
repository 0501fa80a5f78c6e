"""From evidence to a verdict: `diagnosis` gathers the checks, and `rule` decides."""
