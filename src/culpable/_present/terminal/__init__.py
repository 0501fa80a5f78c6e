"""The terminal views. Only this package prints with rich, which is slow to import."""
