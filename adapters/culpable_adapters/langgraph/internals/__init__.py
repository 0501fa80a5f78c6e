"""Our use of LangGraph beyond its public interface. Its private names belong here only.

No private class is imported until it is needed, so that a release which lacks one can fall back.
"""

from importlib import metadata


def unsupported(detail: str) -> str:
    """The message for a release of LangGraph whose run loop cannot be followed."""
    try:
        release = metadata.version("langgraph")
    except Exception:  # A bundled application may have no metadata.
        release = "of an unknown release"
    return (
        f"culpable cannot watch graphs on LangGraph {release} in full: {detail}. "
        "Upgrade culpable, or install a release of LangGraph that it supports"
    )
