"""Loads SmolLM2-135M from the Hugging Face hub, generates text greedily, and fine-tunes a layer for three steps.

The expected values are those of transformers on PyTorch: MindSpore 2.10 lacks the CPU kernels to run this.
"""

import time

import numpy as np
from mindone.transformers import LlamaForCausalLM
from transformers import AutoTokenizer

import mindspore as ms
from mindspore import nn

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = LlamaForCausalLM.from_pretrained(NAME, mindspore_dtype=ms.float32)
model.set_train(False)
ids = ms.tensor(tokenizer("The capital of France is", return_tensors="np").input_ids)

logits = model(ids, return_dict=True).logits.asnumpy()
np.testing.assert_allclose(logits[0, -1, :3], [2.24306, -12.18646, -8.89892], atol=1e-3)

start = time.process_time()
tokens = model.generate(ids, max_new_tokens=8, do_sample=False)
text = tokenizer.decode(tokens[0].asnumpy().tolist())
print(repr(text), f"{time.process_time() - start:.1f} CPU s")
assert text == "The capital of France is Paris. Paris is the largest city in"

weights = [p for name, p in model.parameters_and_names() if ".layers.29." in name]
optimizer = nn.SGD(weights, 1e-3)
step = ms.value_and_grad(
    lambda x: model(x, labels=x, use_cache=False, return_dict=True).loss, None, optimizer.parameters
)
losses = []
for _ in range(3):
    loss, grads = step(ids)
    optimizer(grads)
    losses.append(float(loss))
print("losses", losses)
assert abs(losses[0] - 3.75447) < 1e-3 and losses[2] < losses[0]
