"""Traces made of spans: OpenTelemetry, Phoenix, LangSmith and Langfuse.

Each format's module turns its records into `Span`s. `spool` gathers them by trace, `tree` folds
the plumbing away, and `assembly` makes a run of what is left.
"""
