"""Getting a model onto the best device, from a folder, the cache or the Hugging Face Hub."""

import sys
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from huggingface_hub.utils.tqdm import tqdm

_NEEDED = ["*.json", "*.jinja", "*.txt", "*.model", "model*.safetensors"]
_SMALL = 500_000_000
"""Below this many parameters float32 costs little memory, and it is fast on every CPU."""


def load(name: str, size: str | None) -> tuple[Any, Any]:
    """The tokenizer and the network. Nothing is fetched if both are already here."""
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
    _tell(f"downloading {name}{f' ({size})' if size else ''} to {folder}, once")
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
    return tokenizer, _placed(network)


def _placed(network: Any) -> Any:
    if torch.cuda.is_available():
        gpu = "cuda"
    elif torch.mps.is_available():
        gpu = "mps"
    else:
        return network.float() if network.num_parameters() < _SMALL else network
    try:
        return network.to(gpu)
    except (RuntimeError, TypeError) as error:  # Too little memory, or no bfloat16 on an old Mac.
        _tell(f"the judge runs on the CPU, since {gpu} failed: {str(error).splitlines()[0]}")
        return network.to("cpu")


def _tell(news: str) -> None:
    print(f"culpable: {news}", file=sys.stderr, flush=True)
