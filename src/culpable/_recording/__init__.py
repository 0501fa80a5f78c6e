"""Recording a run as it happens."""
