"""Recurrent layers and attention in float64 NumPy. They also take complex numbers, which gives exact derivatives."""

import numpy as np

GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def recurrence(cell, reverse, x, input_weight, input_bias, hidden_weight, hidden_bias, lengths, h, c):
    outputs = [None] * len(x)
    for time in range(len(x))[:: -1 if reverse else 1]:
        a = np.split(x[time] @ input_weight.T + input_bias, GATES[cell], 1)
        b = np.split(h @ hidden_weight.T + hidden_bias, GATES[cell], 1)
        is_real = (time < lengths)[:, None]
        if cell == "lstm":
            c = np.where(is_real, sigmoid(a[1] + b[1]) * c + sigmoid(a[0] + b[0]) * np.tanh(a[2] + b[2]), c)
            new = sigmoid(a[3] + b[3]) * np.tanh(c)
        elif cell == "gru":
            update = sigmoid(a[1] + b[1])
            new = (1 - update) * np.tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]) + update * h
        else:
            new = np.tanh(a[0] + b[0]) if cell == "tanh" else (a[0] + b[0]) * ((a[0] + b[0]).real > 0)
        h, outputs[time] = np.where(is_real, new, h), np.where(is_real, new, 0)
    return np.stack(outputs), h, c


def attention_weights(query, key, mask=None, is_causal=False, scale=None):
    scores = query @ key.swapaxes(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    hidden = np.triu(np.ones(scores.shape, bool), 1) & is_causal
    if mask is not None:
        hidden = hidden | (mask if mask.dtype == bool else mask == -np.inf)
        scores = scores if mask.dtype == bool else scores + np.where(hidden, 0, mask)
    largest = np.where(hidden, -np.inf, scores.real).max(-1, keepdims=True)
    weights = np.where(hidden, 0, np.exp(np.where(hidden, 0, scores - largest)))
    return weights / np.where(hidden.all(-1, keepdims=True), 1, weights.sum(-1, keepdims=True))


def slope_along(function, arrays, position, direction):
    """The derivative of a scalar function as one of its arguments moves in a direction."""
    return function(*[x + 1e-30j * direction if at == position else x for at, x in enumerate(arrays)]).imag * 1e30
