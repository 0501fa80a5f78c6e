"""Traces made of spans: OpenTelemetry, Phoenix, MLflow, LangSmith and Langfuse.

`traces` gathers their records by trace, and each exporter's module turns those into `Span`s.
`tree` folds the plumbing away, `handoffs` finds the order of the steps that are left, and
`assembly` makes a run of them.
"""
