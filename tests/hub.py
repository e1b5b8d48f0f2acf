"""A stand-in for Hugging Face on loopback, and a tiny Granite model with random weights for it to serve."""

import hashlib
import json
import threading
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from nbtools.providers.local.weights import REPO, REVISION

WIDTH = 64
TRAINED_WINDOW = 2048
TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant: "


def _safetensors(weights):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, weight in weights.items():
        raw = (weight.astype(np.float32).view(np.uint32) >> 16).astype("<u2").tobytes()
        header[name] = {"dtype": "BF16", "shape": weight.shape, "data_offsets": [len(data), len(data) + len(raw)]}
        data += raw
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@cache
def tiny_granite():
    """The maker's four files. It writes the letter a for ever, since its weights favour that over all else."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]  # GPT-2 spells the other 68 bytes from U+0100 on
    tokens = [*map(chr, shown), *map(chr, range(256, 256 + 68)), "zz"]
    added = [{"id": len(tokens), "content": "<|end_of_text|>", "special": True}]
    tokenizer = {"model": {"vocab": {t: n for n, t in enumerate(tokens)}, "merges": [["z", "z"]]}}
    config = {
        "max_position_embeddings": TRAINED_WINDOW,
        "hidden_size": WIDTH,
        "num_hidden_layers": 1,
        "shared_intermediate_size": WIDTH,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "rope_theta": 1e4,
        "rms_norm_eps": 1e-5,
        "bos_token_id": len(tokens),
        "eos_token_id": len(tokens),
    }
    config |= dict.fromkeys(["attention_multiplier", "embedding_multiplier", "residual_multiplier"], 1.0)
    config["logits_scaling"] = 1.0
    embedding = np.ones((len(tokens) + 1, WIDTH))
    embedding[tokens.index("a")] = 2
    weights = {"model.embed_tokens.weight": embedding, "model.norm.weight": np.ones(WIDTH)}
    random = np.random.default_rng(0)
    for name in ("input_layernorm", "post_attention_layernorm"):
        weights[f"model.layers.0.{name}.weight"] = np.ones(WIDTH)
    for name in [*(f"self_attn.{part}_proj" for part in "qkvo"), "shared_mlp.output_linear"]:
        weights[f"model.layers.0.{name}.weight"] = random.normal(0, 0.01, (WIDTH, WIDTH))
    weights["model.layers.0.shared_mlp.input_linear.weight"] = random.normal(0, 0.01, (2 * WIDTH, WIDTH))
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": json.dumps(tokenizer | {"added_tokens": added}).encode(),
        "chat_template.jinja": TEMPLATE.encode(),
        "model.safetensors": _safetensors(weights),
    }


class Hub(ThreadingHTTPServer):
    """Serves `files`, by (repository, name). Half-way through the weights, it waits while `flowing` is clear."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {(REPO, name): data for name, data in tiny_granite().items()}
        self.asked, self.downloads = [], []
        self.half_way, self.flowing = threading.Event(), threading.Event()
        self.flowing.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.flowing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        repo, _, rest = self.path[1:].partition("/resolve/")
        self.name = rest.partition("/")[2]
        self.data = self.server.files.get((repo, self.name), b"")
        self.send_response(200 if self.data else 404)
        self.send_header("content-length", len(self.data))
        self.send_header("x-repo-commit", REVISION)
        self.send_header("etag", hashlib.sha256(self.data).hexdigest())
        if not self.data:
            self.send_header("x-error-code", "EntryNotFound")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        if self.data:
            self.server.downloads.append(self.name)
        half = len(self.data) // 2
        with suppress(ConnectionError):
            self.wfile.write(self.data[:half])
            if self.name == "model.safetensors":
                self.server.half_way.set()
                self.server.flowing.wait(60)
            self.wfile.write(self.data[half:])

    def log_message(self, *arguments):
        pass
