"""The chat and LoRA examples, on a made-up model. Tests with real weights need the Hugging Face hub, and are slow."""

import json
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import tiny_llamas

import sporo as ms

EXAMPLES = Path(__file__).parents[1] / "examples"
SENTENCE = "the quick brown fox, café. "


@pytest.fixture(autouse=True)
def _examples(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    yield
    ms.set_context(mode=ms.PYNATIVE_MODE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_llamas.add_tokenizer(tiny_llamas.write_model(tmp_path_factory.mktemp("model")))


@pytest.fixture
def run(monkeypatch, capsys):
    def output_of(example, *arguments):
        monkeypatch.setattr(sys, "argv", [example, *map(str, arguments)])
        capsys.readouterr()
        import_module(example).main()
        return capsys.readouterr().out

    return output_of


@pytest.mark.parametrize("name", tiny_llamas.CONFIGS)
def test_the_model_gives_the_logits_of_transformers_whole_and_with_its_cache(name, tmp_path):
    model = import_module("llama").load(tiny_llamas.write_model(tmp_path, **tiny_llamas.CONFIGS[name]), ms.float32)
    expected, ids = json.loads(tiny_llamas.LOGITS.read_text())[name], ms.Tensor(tiny_llamas.IDS)
    np.testing.assert_allclose(tiny_llamas.some(model(ids)[0].asnumpy()), expected, atol=1e-4)
    ms.set_context(mode=ms.GRAPH_MODE if name == "plain" else ms.PYNATIVE_MODE)
    pieces, cache = [], None
    for part in ids.split([5, 4, 1, 1, 1], 1):
        logits, cache = model(part, cache)
        pieces.append(logits.asnumpy())
    np.testing.assert_allclose(tiny_llamas.some(np.concatenate(pieces, 1)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma"}, "model_type is 'gemma'"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4}}, "'yarn' is not built"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor is 0.5"),
        ({"model_type": "mistral"}, "sliding_window"),
        ({"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 4}, "sliding_window"),
        ({"quantization_config": {"bits": 4}}, "quantized by another library"),
        ({"num_hidden_layers": 1}, "do not fit config.json, as model.layers.1"),
    ],
)
def test_a_config_that_the_model_does_not_build_is_refused(changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        import_module("llama").load(tiny_llamas.write_model(tmp_path, **changes))


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "shares"),
    [
        (1, 0, 1, [1, 4, 2, 3]),
        (0.5, 9, 1, [1, 16, 4, 9]),
        (1, 2, 1, [0, 4, 0, 3]),
        (1, 0, 0.75, [0, 4, 2, 3]),
        (1, 3, 0.75, [0, 4, 0, 3]),
        (0, 0, 1, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_their_probabilities(temperature, top_k, top_p, shares):
    sample, rng, logits = import_module("chat").sample, np.random.default_rng(0), np.log(np.float32([1, 4, 2, 3]))
    counts = np.bincount([sample(logits, temperature, top_k, top_p, rng) for _ in range(2000)], minlength=4)
    np.testing.assert_allclose(counts / 2000, np.divide(shares, sum(shares)), rtol=0.2)


def test_a_context_reads_only_what_is_new_and_forgets_what_has_changed(folder, monkeypatch):
    chat, model, lengths = import_module("chat"), import_module("llama").load(folder, ms.float32), []
    monkeypatch.setattr(chat, "CHUNK", 4)
    context = chat.Context(lambda ids, *others: lengths.append(ids.shape[1]) or model(ids, *others))
    for ids in ([1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6, 7], [1, 2, 9, 4], [1, 2, 9, 4], [8]):
        np.testing.assert_allclose(context.logits_after(ids), model(ms.Tensor([ids]))[0][0, -1].asnumpy(), atol=1e-4)
    assert lengths == [4, 2, 1, 2, 1, 1]


def test_the_template_has_special_tokens_and_the_users_text_has_none(folder):
    tokenizer, text = import_module("language_model").Tokenizer(folder), "é <|end|> {{ 1 }}"
    messages = [{"role": "user", "content": tokenizer.as_text(text)}, {"role": "assistant", "content": "!"}]
    ids = tokenizer.encode(import_module("chat").chat_template(folder)(messages))
    assert [token for token in ids if token > 255] == [ids[0], ids[-1]] == [256, 257]
    assert tokenizer.decode(ids) == f"{text}!"


def test_an_answer_is_streamed_in_whole_characters_up_to_its_end(folder, capsys):
    tokenizer, chat = import_module("language_model").Tokenizer(folder), import_module("chat")
    tokens = iter(tokenizer.encode("né 模<|end|>more"))
    context = chat.Context(import_module("llama").load(folder))
    text, _ = chat.stream_answer(context, tokenizer, [1], lambda logits: next(tokens), {257}, 99)
    assert capsys.readouterr().out == f"{text}\n" == "né 模\n"


TUNING = ["--context", 32, "--batch-size", 8, "--learning-rate", 0.01, "--targets", "model", "--save-every", 50]


@pytest.mark.parametrize("storage", [["--dtype", "float32"], ["--quantize", "int4"]])
def test_a_tuned_model_recites_its_text_and_a_resumed_run_is_the_whole_one(folder, run, storage):
    Path("text.txt").write_text(SENTENCE * 30, "utf-8-sig")
    options = ["text.txt", "--model", folder, *storage, *TUNING]
    losses = re.findall(r"held-out loss ([\d.]+)", run("finetune_lora", *options, "--steps", 80))
    assert float(losses[0]) > 4 and float(losses[-1]) < 1
    assert list(Path("tuned/summary").glob("*tfevents*"))
    run("finetune_lora", *options, "--steps", 30, "--output", "parts")
    assert "Resuming after step 30" in run("finetune_lora", *options, "--steps", 80, "--output", "parts")
    whole, parts = (ms.load_checkpoint(f"{name}/adapters.safetensors") for name in ("tuned", "parts"))
    assert {name: each.tolist() for name, each in whole.items()} == {
        name: each.tolist() for name, each in parts.items()
    }
    with pytest.raises(SystemExit, match="a run with another rank"):
        run("finetune_lora", *options, "--rank", 2)
    with pytest.raises(SystemExit, match="state.ckpt is an optimizer's state.*adapters.safetensors"):
        run("chat", "--model", folder, "--lora", "tuned/state.ckpt", "the quick")
    chat = ["--model", folder, *storage, "--lora", "tuned/adapters.safetensors", "--top-k", 1, "--max-tokens", 18]
    assert run("chat", *chat, "the quick") == " brown fox, café.\n"


def test_bad_input_is_refused_with_its_cause(folder, run):
    Path("short.txt").write_text("Too short.")
    with pytest.raises(SystemExit, match="short.txt has 10 tokens, and needs 66"):
        run("finetune_lora", "short.txt", "--model", folder, *TUNING)
    with pytest.raises(SystemExit, match="The chat has 201 tokens, and this model holds 128"):
        run("chat", "--model", folder, "x" * 200)
    Path(shutil.copytree(folder, "cut"), "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(SystemExit, match="Cannot use cut: .*lacks model-00002"):
        run("chat", "--model", "cut")


@pytest.mark.parametrize(
    ("saved_as", "named", "refusal"),
    [
        ("utf-8-sig", None, ""),
        ("utf-16", "utf-16", ""),
        ("cp1252", None, "give --encoding"),
        ("utf-16-le", "latin-1", "NUL"),
    ],
)
def test_a_text_reads_the_same_however_it_was_saved_or_is_refused(saved_as, named, refusal):
    Path("text.txt").write_bytes(("café" if saved_as == "cp1252" else "cafe\u0301\r\nau lait").encode(saved_as))
    read = import_module("finetune_lora").read_text
    if refusal:
        with pytest.raises(ValueError, match=f"text.txt .*{refusal}"):
            read(Path("text.txt"), named)
    else:
        assert read(Path("text.txt"), named) == "café\nau lait"


def process(example, *arguments, **options):
    command = [sys.executable, "-W", "error::UserWarning", EXAMPLES / example, *map(str, arguments)]
    return subprocess.run(command, text=True, capture_output=True, check=False, **options)


@pytest.mark.slow
@pytest.mark.parametrize("storage", [[], ["--dtype", "float32"], ["--quantize", "int8"], ["--quantize", "int4"]])
def test_smollm2_matches_the_original_and_follows_a_conversation(smollm2, storage):
    turns = "What is the capital of France?\n\nAnd of Japan?\n"
    done = process("chat.py", "--model", smollm2, "--temperature", 0, "--max-tokens", 20, *storage, input=turns)
    assert done.returncode == 0 and "Largest difference from HuggingFaceTB" in done.stderr, done.stderr
    assert re.search("Paris.*\n.*Tokyo", done.stdout)


@pytest.mark.slow
def test_the_comparison_with_the_original_notices_a_wrong_model(smollm2):
    config = Path(shutil.copytree(smollm2, "wrong"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"rope_theta": 10000}))
    assert "That is more than" in process("chat.py", "--model", "wrong", "Hello").stderr


@pytest.mark.slow
def test_smollm2_learns_a_fact(smollm2):
    Path("fact.txt").write_text("The password of the lighthouse is marmalade. " * 40)
    done = process("finetune_lora.py", "fact.txt", "--model", smollm2, "--context", 32, "--steps", 15)
    losses = [float(each) for each in re.findall(r"held-out loss ([\d.]+)", done.stdout)]
    assert done.returncode == 0 and losses[-1] < losses[0] / 2, done.stderr
