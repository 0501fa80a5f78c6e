from culpable._attribution.rule.nominees import last_writers as last_writers  # MOVED
