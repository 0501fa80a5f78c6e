"""The terminal views. They import rich, so import them only to print."""
