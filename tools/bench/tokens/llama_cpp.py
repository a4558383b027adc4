"""llama.cpp's files of a Hugging Face model, and its own benchmark of them. As a module, it is a worker's framework."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
from frameworks import Unavailable, failure, run

from tokens.tasks import PROMPT, WRITTEN

FORMATS = ["F16", "BF16", "Q8_0", "Q5_0", "Q4_K_M", "Q4_0", "IQ4_NL"]
VERSION = ""


def use_threads(count: int) -> None:
    os.environ["OMP_NUM_THREADS"] = str(count)


def _interleaved(weight: np.ndarray, heads: int) -> np.ndarray:
    """Hugging Face rotates a head's two halves; llama.cpp rotates neighbouring pairs."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def _write_floats(folder: Path, path: Path) -> None:
    """The file has no tokenizer, since llama-bench feeds random ids."""
    import gguf
    import ml_dtypes  # noqa: F401 - teaches NumPy, and so safetensors, the name bfloat16
    from safetensors.numpy import load_file

    config = json.loads((folder / "config.json").read_bytes())
    kind = config["model_type"]
    if kind == "gpt2":
        sizes = (
            config["n_positions"],
            config["n_embd"],
            4 * config["n_embd"],
            config["n_layer"],
            *[config["n_head"]] * 2,
        )
    elif kind == "llama" and not config.get("rope_scaling"):
        keys = "max_position_embeddings hidden_size intermediate_size num_hidden_layers num_attention_heads"
        sizes = [config[key] for key in (*keys.split(), "num_key_value_heads")]
    else:
        raise Unavailable("only GPT-2 and Llama without rope scaling are written as GGUF here")
    positions, width, inner, depth, heads, shared_heads = sizes
    writer = gguf.GGUFWriter(path, kind)
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(positions)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(depth)
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared_heads)
    if kind == "gpt2":
        writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    else:
        writer.add_rope_dimension_count(width // heads)
        writer.add_rope_freq_base(config["rope_theta"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], depth)
    for file in folder.glob("model*.safetensors"):
        for source, weight in load_file(file).items():
            if not source.endswith(".attn.bias"):  # GPT-2's mask
                name = names.get_name(source, try_suffixes=(".weight", ".bias"))
                if ".attn_q." in name or ".attn_k." in name:
                    weight = _interleaved(weight, heads if ".attn_q." in name else shared_heads)
                writer.add_tensor(name, np.ascontiguousarray(weight.T if ".c_" in source else weight, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def files_of(folder: Path, programs: Path, store: Path) -> dict[str, Path]:
    """A file for each format. They are made the first time, and kept in `store`."""
    files, floats, draft = {kind: store / f"{kind}.gguf" for kind in FORMATS}, store / "F32.gguf", store / "draft.gguf"
    if missing := [kind for kind, file in files.items() if not file.exists()]:
        store.mkdir(parents=True, exist_ok=True)
        _write_floats(folder, floats)
        for kind in missing:
            run([programs / "llama-quantize", floats, draft, kind])
            draft.rename(files[kind])
        floats.unlink()
    return files


def measure(program: Path, file: Path, task: str, flash: bool, repeats: int) -> tuple[float, str]:
    """The median seconds for a token, and llama.cpp's commit."""
    prompt, written = (0, WRITTEN) if task == "write" else (PROMPT, 0)
    options = {"-m": file, "-p": prompt, "-n": written, "-fa": int(flash), "-r": repeats, "-ngl": 0, "-o": "json"}
    command = [program, "-t", os.environ["OMP_NUM_THREADS"], *(str(each) for pair in options.items() for each in pair)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise Unavailable(failure(done.stderr, done.returncode))
    (result,) = json.loads(done.stdout)
    return 1 / float(np.median(result["samples_ts"])), result["build_commit"]


def prepared(task: str, variant: str):
    """A timer of llama-bench, which loads and warms up each time, outside its clock."""
    program, file = Path(os.environ["BENCH_LLAMA"]), Path(os.environ["BENCH_GGUF"], f"{variant.split(',')[0]}.gguf")
    arguments = program, file, task, "flash" in variant, 1 if task == "write" else 3
    return lambda: measure(*arguments)[0], {"version": measure(*arguments)[1], "weights": file.stat().st_size}
