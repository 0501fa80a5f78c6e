"""A run as a graph: what flowed where, in which order, and where suspicion falls."""
