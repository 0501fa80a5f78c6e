"""Runs, verdicts and scores as people read them: in a terminal, as HTML and as Mermaid."""
