"""Chats through LangChain's `create_agent`, with a checkpointer."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers import LangChainTracer
from langfuse.langchain import CallbackHandler

from chats.contenders import Contender, Fuse, Interface, Ours, Setting, Smith
from chats.recorded_agent import open_chat


def _bare(setting: Setting, **options: Any) -> Contender:
    return Contender(partial(open_chat, asynchronous=setting.asynchronous, **options))


def _ours(setting: Setting, store: Path | None) -> Contender:
    our = Ours(store)
    return our.watching(_bare(setting, monitor=our.monitor))


def _idle_handler(setting: Setting) -> Contender:
    return _bare(setting, handler=BaseCallbackHandler())


def _langfuse(setting: Setting) -> Contender:
    fuse = Fuse(setting)
    traced = _bare(setting, handler=CallbackHandler())
    return replace(traced, flush=fuse.flush, provider=fuse.provider)


def _langsmith(setting: Setting) -> Contender:
    smith = Smith(setting)
    return replace(_bare(setting, handler=LangChainTracer(client=smith.client)), flush=smith.flush)


GRAPH = Interface(
    _bare,
    _ours,
    peers={"Langfuse's handler": _langfuse},
    others={"a handler that does nothing": _idle_handler, "LangChain's tracer": _langsmith},
)
