"""Adapters between culpable and frameworks. Each needs the extra of the same name."""
