"""From a Granite model as its maker publishes it to the 8-bit GGUF file that llama.cpp reads."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from ..._util.text import Json

Weight = NDArray[np.float32]
_EIGHT_BITS = gguf.GGMLQuantizationType.Q8_0


def convert(files: Mapping[str, Path], target: Path, advance: Callable[[int], object]) -> None:
    """`files` are the maker's, by name. `advance` is told how many more bytes of the weights have been read."""
    config = json.loads(files["config.json"].read_bytes())
    writer = gguf.GGUFWriter(target, "granite")
    try:
        _add_shape(writer, config)
        _add_tokenizer(writer, json.loads(files["tokenizer.json"].read_bytes()), config)
        writer.add_chat_template(files["chat_template.jinja"].read_text("utf-8"))
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GRANITE, config["num_hidden_layers"])
        for original in _read_weights(files["model.safetensors"], advance):
            for name, weight in _rearranged(*original, config):
                known = names.get_name(name, try_suffixes=(".weight",))
                assert known, name
                if weight.ndim == 1:
                    writer.add_tensor(known, weight)
                else:
                    writer.add_tensor(known, gguf.quantize(weight, _EIGHT_BITS), raw_dtype=_EIGHT_BITS)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Json, config: Json) -> None:
    ids = dict(tokenizer["model"]["vocab"])
    kinds = {}
    for added in tokenizer["added_tokens"]:
        ids[added["content"]] = added["id"]
        kinds[added["content"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    tokens = sorted(ids, key=ids.__getitem__)
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")  # llama.cpp's name for the pattern that splits Granite's text into words
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _read_weights(path: Path, advance: Callable[[int], object]) -> Iterator[tuple[str, Weight]]:
    """A safetensors file is a length, a JSON header and the data. Its own reader needs ml_dtypes for bfloat16."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        data = file.tell()
        for name, tensor in header.items():
            if tensor["dtype"] != "BF16":
                raise ValueError(f"{name} is {tensor['dtype']}, not BF16")
            start, end = tensor["data_offsets"]
            file.seek(data + start)
            bits = np.frombuffer(file.read(end - start), "<u2").astype(np.uint32)
            bits <<= 16  # a bfloat16 is the upper half of a float32
            yield name, bits.view(np.float32).reshape(tensor["shape"])
            advance(end - start)


def _rearranged(name: str, weight: Weight, config: Json) -> list[tuple[str, Weight]]:
    """A weight of the maker's, as the one or two that llama.cpp expects."""
    if "q_proj" in name:
        return [(name, _paired(weight, config["num_attention_heads"]))]
    if "k_proj" in name:
        return [(name, _paired(weight, config["num_key_value_heads"]))]
    if (stacked := "shared_mlp.input_linear") in name:
        gate, up = np.split(weight, 2)
        return [(name.replace(stacked, "mlp.gate_proj"), gate), (name.replace(stacked, "mlp.up_proj"), up)]
    return [(name.replace("shared_mlp.output_linear", "mlp.down_proj"), weight)]


def _paired(weight: Weight, heads: int) -> Weight:
    """The rotary embedding turns pairs of a head's rows. The maker keeps them in two halves, and llama.cpp adjacent."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
