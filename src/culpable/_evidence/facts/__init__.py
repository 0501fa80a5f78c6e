"""The values that a step states, and whether what it was given bears them out."""
