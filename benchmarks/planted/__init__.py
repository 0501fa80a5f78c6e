"""Pipelines that quote an order, and the faults that the attribution benchmark plants in them."""
