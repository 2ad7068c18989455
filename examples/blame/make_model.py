"""Download SmolLM2-135M-Instruct and write it as GGUF, for llama.cpp: make_model.py OUT

It needs the packages gguf, huggingface_hub, ml_dtypes and safetensors.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  It gives NumPy the bfloat16 in which the weights are stored.
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

NORMAL_TOKEN, CONTROL_TOKEN = 1, 3
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]

folder = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=FILES))
config, tokenizer, chat = (json.loads((folder / name).read_bytes()) for name in FILES[:3])
heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_block_count(config["num_hidden_layers"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads["q_proj"])
writer.add_head_count_kv(heads["k_proj"])
writer.add_rope_freq_base(config["rope_theta"])
writer.add_rope_dimension_count(config["hidden_size"] // heads["q_proj"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
special = {token["id"] for token in tokenizer["added_tokens"]}
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(sorted(ids, key=ids.get))
writer.add_token_types([CONTROL_TOKEN if id in special else NORMAL_TOKEN for id in range(len(ids))])
writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
writer.add_add_bos_token(False)
writer.add_chat_template(chat["chat_template"])

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, stored in load_file(folder / "model.safetensors").items():
    weights = stored.astype("float32" if stored.ndim == 1 else "float16")
    if count := heads.get(name.split(".")[-2]):
        # llama.cpp rotates neighbouring values of a head, and Transformers its two halves.
        halves = weights.reshape(count, 2, len(weights) // count // 2, -1)
        weights = halves.swapaxes(1, 2).reshape(weights.shape)
    writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weights)

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
