"""For testing applications that use culpable."""

from culpable.testing._scripted import ScriptedJudge

__all__ = ["ScriptedJudge"]
