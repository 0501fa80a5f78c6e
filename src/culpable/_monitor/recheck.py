from culpable._monitor.verify.recheck import TIMEOUT  # noqa: F401  # MOVED
