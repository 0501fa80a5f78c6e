from culpable_adapters.langgraph.call import users_configurable  # noqa: F401  # MOVED
