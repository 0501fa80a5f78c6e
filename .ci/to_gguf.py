"""Write a SmolLM2 model from the Hugging Face Hub as the GGUF file that llama-server reads.

python .ci/to_gguf.py MODEL FILE
"""

import json
import sys
from pathlib import Path

import gguf
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file


def convert(model: str, file: Path) -> None:
    def read(name: str) -> dict:
        return json.loads(Path(hf_hub_download(model, name)).read_text(encoding="utf-8"))

    config = read("config.json")
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(read("tokenizer_config.json")["chat_template"])
    add_vocabulary(writer, read("tokenizer.json"))
    add_weights(writer, load_file(hf_hub_download(model, "model.safetensors")), config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_vocabulary(writer: gguf.GGUFWriter, tokenizer: dict) -> None:
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    controls = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in controls else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])


def add_weights(writer: gguf.GGUFWriter, weights: dict[str, torch.Tensor], config: dict) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weight in weights.items():
        if count := heads.get(name.split(".")[-2]):
            # Rotary embeddings pair each head's two halves here, and neighbours in llama.cpp.
            weight = weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2).flatten(0, 2)
        data = weight.float()  # conda-forge's build has no instructions for half precision.
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), data.numpy())


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
