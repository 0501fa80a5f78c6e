"""Runs into and out of the process: files that are read, the store, and what people see."""
