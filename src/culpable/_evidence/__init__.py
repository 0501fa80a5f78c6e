"""The methods that give evidence about a run. None of them decides."""
