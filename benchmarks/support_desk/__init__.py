"""A support desk whose agents call a scripted model through the real clients, with no checks."""
