"""Runs BERT, T5, ViT and Whisper from the hub. The expected logits are those of transformers on PyTorch."""

import numpy as np
from mindone import transformers

import mindspore as ms


def compare(kind, name, first_logits, best, **inputs):
    model = getattr(transformers, kind).from_pretrained(name)
    model.set_train(False)
    logits = model(**{key: ms.tensor(value) for key, value in inputs.items()}, return_dict=True).logits.asnumpy()
    last = logits.reshape(-1, logits.shape[-1])[-1]
    print(name, last[:3], last.argmax())
    np.testing.assert_allclose(last[:3], first_logits, atol=1e-3)
    assert last.argmax() == best


rng = np.random.default_rng(0)
ids = [[101, 1996, 3007, 1997, 2605, 2003, 103, 1012, 102]]
image, sound = rng.random((1, 3, 224, 224), dtype=np.float32), rng.random((1, 80, 3000), dtype=np.float32)
compare("BertForMaskedLM", "google-bert/bert-base-uncased", [-11.7266, -11.7509, -11.804], 1012, input_ids=ids)
compare(
    "T5ForConditionalGeneration",
    "google-t5/t5-small",
    [-44.2692, -21.8977, -20.3734],
    103,
    input_ids=ids,
    decoder_input_ids=[[0, 37, 1784]],
)
compare("ViTForImageClassification", "google/vit-base-patch16-224", [-1.1718, -0.2066, 1.1642], 21, pixel_values=image)
compare(
    "WhisperForConditionalGeneration",
    "openai/whisper-tiny",
    [19.5532, 18.286, 14.8363],
    50363,
    input_features=sound,
    decoder_input_ids=[[50258, 50259, 50359]],
)
