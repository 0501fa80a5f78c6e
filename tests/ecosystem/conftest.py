"""These tests need the packages that `.ci/ecosystem` installs. None of those may call home."""

import os

os.environ.update(
    DO_NOT_TRACK="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    PYDANTIC_AI_NO_BANNER="1",
    LANGGRAPH_CLI_NO_ANALYTICS="1",
    LANGGRAPH_NO_VERSION_CHECK="true",
    LANGSMITH_TRACING="false",
)
