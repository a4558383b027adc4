"""The Transformer and its parts. Inputs and masks are as in `MultiheadAttention`."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable

from sporo import ops
from sporo._core.extension import check
from sporo.common import Parameter, Tensor, Type, float32
from sporo.common.initializer import Uniform, initializer
from sporo.nn._cell import Cell
from sporo.nn._containers import CellList
from sporo.nn._layers.attention import MultiheadAttention
from sporo.nn._layers.dense import Dense
from sporo.nn._layers.dropout import Dropout
from sporo.nn._layers.normalization import LayerNorm

__all__ = [
    "Transformer", "TransformerDecoder", "TransformerDecoderLayer", "TransformerEncoder", "TransformerEncoderLayer",
]  # fmt: skip

Function = Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[str, Function] = {"relu": ops.relu, "gelu": ops.gelu}


class _Layer(Cell):
    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Function = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead, self.dim_feedforward = d_model, nhead, dim_feedforward
        self.batch_first, self.norm_first = batch_first, check.flag("norm_first", norm_first)
        for name in self._attentions:
            setattr(self, name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, dtype=dtype))
        self.dense1 = Dense(d_model, dim_feedforward, dtype=dtype)
        self.dropout = Dropout(p=dropout)
        self.dense2 = Dense(dim_feedforward, d_model, dtype=dtype)
        blocks = range(1, len(self._attentions) + 2)
        for block in blocks:
            setattr(self, f"norm{block}", LayerNorm(d_model, epsilon=layer_norm_eps, dtype=dtype))
        for block in blocks:
            setattr(self, f"dropout{block}", Dropout(p=dropout))
        if not callable(activation):
            activation = _ACTIVATIONS[check.choice("activation", activation, _ACTIVATIONS)]
        self.activation = activation

    def _residual(self, x: Tensor, block: Function, norm: Function, dropout: Function) -> Tensor:
        return x + dropout(block(norm(x))) if self.norm_first else norm(x + dropout(block(x)))

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.dense2(self.dropout(self.activation(self.dense1(x))))


class TransformerEncoderLayer(_Layer):
    """One layer of a Transformer's encoder: self-attention, and then a feed-forward block of two dense layers.

    The input and the output are (length, batch, d_model), or with `batch_first` (batch, length, d_model). `nhead` is
    the number of attention heads, and must divide `d_model`. `dim_feedforward` is the inner width of the feed-forward
    block, and its `activation` is "relu", "gelu", a function or a Cell. Each block's result is added to its input. A
    layer norm follows that sum or, with `norm_first`, comes before the block.

    In a call, `src_mask` is (length, length) and `src_key_padding_mask` is (batch, length). A Bool mask hides where it
    is True, and a floating one is added to the attention scores.

    >>> layer = nn.TransformerEncoderLayer(d_model=8, nhead=2, dim_feedforward=16, batch_first=True)
    >>> layer(ops.ones((1, 3, 8)), src_key_padding_mask=Tensor([[False, False, True]])).shape
    (1, 3, 8)
    """

    _attentions = ("self_attn",)

    def construct(
        self, src: Tensor, src_mask: Tensor | None = None, src_key_padding_mask: Tensor | None = None
    ) -> Tensor:
        def attend(x: Tensor) -> Tensor:
            return self.self_attn(x, x, x, src_key_padding_mask, False, src_mask)[0]

        x = self._residual(src, attend, self.norm1, self.dropout1)
        return self._residual(x, self._feed_forward, self.norm2, self.dropout2)


class TransformerDecoderLayer(_Layer):
    """A layer of a Transformer's decoder: self-attention, attention to the encoder's output, and feed-forward.

    A call takes the target sequence `tgt` and the encoder's output `memory`, and returns a tensor shaped like `tgt`.
    `tgt_mask` is (target length, target length), and `memory_mask` is (target length, source length). No mask is
    applied by default, so give a `tgt_mask` to hide later positions. `TransformerEncoderLayer` explains the arguments
    and the masks.

    >>> layer = nn.TransformerDecoderLayer(d_model=8, nhead=2, dim_feedforward=16, batch_first=True)
    >>> later = ops.triu(ops.ones((3, 3)), 1) > 0
    >>> layer(ops.ones((2, 3, 8)), ops.ones((2, 5, 8)), tgt_mask=later).shape
    (2, 3, 8)
    """

    _attentions = ("self_attn", "multihead_attn")

    def construct(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
    ) -> Tensor:
        def attend(x: Tensor) -> Tensor:
            return self.self_attn(x, x, x, tgt_key_padding_mask, False, tgt_mask)[0]

        def recall(x: Tensor) -> Tensor:
            return self.multihead_attn(x, memory, memory, memory_key_padding_mask, False, memory_mask)[0]

        x = self._residual(tgt, attend, self.norm1, self.dropout1)
        x = self._residual(x, recall, self.norm2, self.dropout2)
        return self._residual(x, self._feed_forward, self.norm3, self.dropout3)


def _fresh_copy(layer: Cell) -> Cell:
    """A copy in which the standard parts of a layer have new first values, as MindSpore's stacks give them."""
    check.instance("the layer to stack", layer, Cell)
    twin = copy.deepcopy(layer)
    parts = (
        [getattr(twin, name) for name in (*twin._attentions, "dense1", "dense2")] if isinstance(twin, _Layer) else []
    )
    for part in parts:
        if type(part) is MultiheadAttention and part.in_proj_weight is not None:
            _draw_again(part.in_proj_weight, "xavier_uniform")
            part = part.out_proj
        if type(part) is Dense:
            for parameter in part.get_parameters(expand=False):
                _draw_again(parameter, Uniform(1 / math.sqrt(part.in_channels)))
    return twin


def _draw_again(parameter: Parameter, init: str | Uniform) -> None:
    parameter.set_data(initializer(init, parameter.shape, parameter.dtype))


class _Stack(Cell):
    def __init__(self, layer: Cell, num_layers: int, norm: Cell | None) -> None:
        super().__init__()
        self.num_layers = check.integer("num_layers", num_layers, minimum=0)
        self.layers = CellList([_fresh_copy(layer) for _ in range(self.num_layers)])
        self.norm = norm


class TransformerEncoder(_Stack):
    """`num_layers` layers like the given one, each with its own first values, and then an optional norm.

    >>> encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), num_layers=2)
    >>> encoder(ops.ones((3, 5, 8))).shape
    (3, 5, 8)
    """

    def __init__(self, encoder_layer: Cell, num_layers: int, norm: Cell | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def construct(
        self, src: Tensor, src_mask: Tensor | None = None, src_key_padding_mask: Tensor | None = None
    ) -> Tensor:
        for layer in self.layers:
            src = layer(src, src_mask=src_mask, src_key_padding_mask=src_key_padding_mask)
        return src if self.norm is None else self.norm(src)


class TransformerDecoder(_Stack):
    """A stack of `num_layers` layers like `decoder_layer`, followed by the cell `norm` if there is one.

    Each layer is a copy with first values of its own. A call takes the arguments of `TransformerDecoderLayer`, and
    gives the same `memory` and masks to every layer.

    >>> decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 16, batch_first=True), num_layers=2)
    >>> decoder(ops.ones((2, 3, 8)), ops.ones((2, 5, 8))).shape
    (2, 3, 8)
    """

    def __init__(self, decoder_layer: Cell, num_layers: int, norm: Cell | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def construct(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
    ) -> Tensor:
        for layer in self.layers:
            tgt = layer(
                tgt,
                memory,
                tgt_mask=tgt_mask,
                memory_mask=memory_mask,
                tgt_key_padding_mask=tgt_key_padding_mask,
                memory_key_padding_mask=memory_key_padding_mask,
            )
        return tgt if self.norm is None else self.norm(tgt)


class Transformer(Cell):
    """A Transformer's encoder and decoder, each ending in a layer norm. It has no embeddings and no output layer.

    A call takes `src` of shape (source length, batch, d_model) and `tgt` of shape (target length, batch, d_model), and
    returns a tensor shaped like `tgt`. With `batch_first` the batch axis comes first. No mask is applied by default, so
    give a `tgt_mask` to hide later positions. `TransformerEncoderLayer` explains the arguments and the masks.

    `custom_encoder` and `custom_decoder` replace the two stacks. Every matrix, even in those, gets new Xavier-uniform
    first values.

    >>> net = nn.Transformer(d_model=8, nhead=2, num_encoder_layers=1, num_decoder_layers=1, dim_feedforward=16)
    >>> net(ops.ones((5, 2, 8)), ops.ones((3, 2, 8))).shape
    (3, 2, 8)
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Function = "relu",
        custom_encoder: Cell | None = None,
        custom_decoder: Cell | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        settings = (
            d_model,
            nhead,
            dim_feedforward,
            dropout,
            activation,
            layer_norm_eps,
            batch_first,
            norm_first,
            dtype,
        )

        def norm() -> Cell:
            return LayerNorm(d_model, epsilon=layer_norm_eps, dtype=dtype)

        if custom_encoder is None:
            custom_encoder = TransformerEncoder(TransformerEncoderLayer(*settings), num_encoder_layers, norm())
        if custom_decoder is None:
            custom_decoder = TransformerDecoder(TransformerDecoderLayer(*settings), num_decoder_layers, norm())
        self.encoder, self.decoder = custom_encoder, custom_decoder
        for parameter in self.get_parameters():
            if parameter.ndim > 1:
                _draw_again(parameter, "xavier_uniform")

    def construct(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
    ) -> Tensor:
        memory = self.encoder(src, src_mask=src_mask, src_key_padding_mask=src_key_padding_mask)
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
        )
