"""Loading a checkpoint on another thread."""

import pytest

import sporo as ms
from sporo import nn, ops


def test_an_asynchronous_load_changes_the_network_only_when_its_result_is_asked_for():
    saved, net = nn.Dense(3, 2), nn.Dense(3, 2, "zeros")
    ms.save_checkpoint(saved, "a.ckpt")
    pending = ms.load_checkpoint_async("a.ckpt", net, choice_func=lambda name: True)
    assert not net.weight.any()
    assert list(pending.result()) == ["weight", "bias"] and ops.equal(net.weight, saved.weight).all()
    with pytest.raises(ValueError, match="absent.ckpt"):
        ms.load_checkpoint_async("absent.ckpt").result()
