"""A causal language model: loading it, and the reading and writing that a judge needs."""

import copy
import inspect
import math
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from huggingface_hub.utils.tqdm import tqdm

from culpable._adapt.judging import Overflow, lacks_system_role
from culpable_adapters.local.worker import exiting

Chat = list[dict[str, str]]

_NEEDED = ["*.json", "*.jinja", "*.txt", "*.model", "model*.safetensors"]
_SMALL = 500_000_000
"""Below this many parameters float32 costs little memory, and it is fast on every CPU."""


@dataclass(frozen=True)
class Reading:
    """The model's state after some tokens."""

    tokens: list[int]
    cache: Any
    logits: torch.Tensor


class Model:
    """A chat model and its tokenizer. It is not safe for threads: use it `in_turn`."""

    def __init__(self, name: str, size: str | None) -> None:
        self._tokenizer, self._network = _load(name, size)
        self._network.get_output_embeddings().register_forward_hook(_top_logits_in_float32)
        # transformers renamed this argument within version 5.
        takes = inspect.signature(self._network.forward).parameters
        self._cache_name = "cache" if "cache" in takes else "past_key_values"
        ends = self._network.generation_config.eos_token_id
        if not isinstance(ends, list):
            ends = [ends]
        self._ends = {self._tokenizer.eos_token_id, *ends}
        config = self._network.config.get_text_config()
        self._room: int = getattr(config, "max_position_embeddings", None) or sys.maxsize
        controls = [token for token in self._tokenizer.get_added_vocab() if token.strip()[1:]]
        self._controls = re.compile("|".join(map(re.escape, controls)) or "(?!)")

    def tokens_of(self, chat: Chat, opening: str = "") -> list[int]:
        """The tokens of a chat that starts with a system message, up to the model's next word."""
        chat = [{**message, "content": self._as_text(message["content"])} for message in chat]
        if "/system_override" in str(self._tokenizer.chat_template):
            # Or the template adds today's date, and answers change from one day to the next.
            chat[0]["content"] += " /system_override"
        try:
            text = self._templated(chat)
        except Exception as error:
            if not lacks_system_role(error):
                raise
            system, first, *rest = chat
            text = self._templated(
                [first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest]
            )
        return self._encode(text + opening)

    def read(self, tokens: list[int], known: Iterable[Reading] = ()) -> Reading:
        """Read `tokens`, going on from the first of the `known` readings that they start with."""
        if len(tokens) >= self._room:
            raise Overflow(f"{len(tokens):,} tokens exceed the model's context of {self._room:,}")
        for start in known:
            done = len(start.tokens)
            if done < len(tokens) and tokens[:done] == start.tokens:
                return Reading(tokens, *self._forward(tokens[done:], copy.deepcopy(start.cache)))
        return Reading(tokens, *self._forward(tokens, None))

    def chances(self, reading: Reading, words: Sequence[str]) -> list[float]:
        """For each word, the probability that the model says it next."""
        by_token = reading.logits.float().softmax(-1)
        chances = [float(by_token[self._encode(word)[0]]) for word in words]
        if not all(map(math.isfinite, chances)):
            raise ValueError("the model's output is not a number")
        return chances

    def write(self, reading: Reading, limit: int, done: Callable[[str], bool]) -> tuple[str, int]:
        """The likeliest text to follow, and its length in tokens. Uses up `reading`."""
        cache, logits = reading.cache, reading.logits
        written: list[int] = []
        text = ""
        for _ in range(min(limit, self._room - len(reading.tokens))):
            token = int(logits.argmax())
            if token in self._ends:
                break
            written.append(token)
            text = self._tokenizer.decode(
                written, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            if done(text) or exiting.is_set():
                break
            cache, logits = self._forward([token], cache)
        return text, len(written)

    def _templated(self, chat: Chat) -> str:
        text: str = self._tokenizer.apply_chat_template(
            chat, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return text

    def _forward(self, tokens: list[int], cache: Any) -> tuple[Any, torch.Tensor]:
        with torch.no_grad():
            result = self._network(
                input_ids=torch.tensor([tokens], device=self._network.device),
                use_cache=True,
                logits_to_keep=1,
                **{self._cache_name: cache},
            )
        return getattr(result, self._cache_name), result.logits[0, -1]

    def _encode(self, text: str) -> list[int]:
        tokens: list[int] = self._tokenizer.encode(text, add_special_tokens=False)
        return tokens

    def _as_text(self, content: str) -> str:
        """`content`, with nothing left that the tokenizer would take for the end of a turn."""
        content = content.encode("utf-8", "backslashreplace").decode()
        return self._controls.sub(lambda token: f"{token[0][0]} {token[0][1:]}", content)


def _top_logits_in_float32(
    head: Any, inputs: tuple[torch.Tensor, ...], logits: torch.Tensor
) -> torch.Tensor:
    """Work out the likeliest logits again. In bfloat16, Yes and No tie on close questions."""
    logits = logits.float()
    if getattr(head, "bias", None) is None and head.weight.is_floating_point():
        top = logits[0, -1].topk(32).indices
        logits[0, -1, top] = head.weight[top].float() @ inputs[0][0, -1].float()
    return logits


def _load(name: str, size: str | None) -> tuple[Any, Any]:
    """The tokenizer and the network, from a folder, the cache or else the Hugging Face Hub."""
    if Path(name).is_dir():
        if not Path(name, "config.json").is_file():
            raise ValueError(f"the folder {name} holds no model: it has no config.json")
        return _from_files(name, local_files_only=True)
    if Path(name).is_absolute() or name.startswith((".", "~")):
        raise ValueError(f"there is no folder {name}")
    try:
        return _from_files(name, local_files_only=True)
    except (OSError, ValueError):
        if huggingface_hub.constants.HF_HUB_OFFLINE:
            raise
    folder = huggingface_hub.constants.HF_HUB_CACHE
    what = f"{name} ({size})" if size else name
    _tell(f"downloading {what} to {folder}, once")
    huggingface_hub.snapshot_download(
        name, allow_patterns=_NEEDED, ignore_patterns=["*/*"], tqdm_class=_Progress
    )
    return _from_files(name, local_files_only=False)


class _Progress(tqdm):
    """Unlike the Hub's own bar it shows in a log too, where silence would look like a hang."""

    def __init__(self, *args: Any, **options: Any) -> None:
        pace = 0.2 if sys.stderr.isatty() else 10
        super().__init__(*args, **options | {"disable": False, "mininterval": pace})  # type: ignore[no-untyped-call]


def _from_files(name: str, *, local_files_only: bool) -> tuple[Any, Any]:
    # Left unset, `trust_remote_code` asks a question on standard input.
    options: dict[str, Any] = {"local_files_only": local_files_only, "trust_remote_code": False}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    if not getattr(tokenizer, "chat_template", None):
        raise ValueError(f"{name} has no chat template: choose an instruction-tuned model")
    network = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="auto", **options)
    return tokenizer, _on_best_device(network)


def _on_best_device(network: Any) -> Any:
    if torch.cuda.is_available():
        gpu = "cuda"
    elif torch.mps.is_available():
        gpu = "mps"
    elif network.num_parameters() < _SMALL:
        return network.float()
    else:
        return network
    try:
        return network.to(gpu)
    except (RuntimeError, TypeError) as error:  # Too little memory, or no bfloat16 on an old Mac.
        _tell(f"the judge runs on the CPU, since {gpu} failed: {str(error).splitlines()[0]}")
        return network.to("cpu")


def _tell(news: str) -> None:
    print(f"culpable: {news}", file=sys.stderr, flush=True)
