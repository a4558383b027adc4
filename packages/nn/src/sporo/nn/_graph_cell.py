"""A Cell that runs a model from a file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sporo._core.extension import check
from sporo.common import Parameter, Tensor
from sporo.nn._cell import Cell

if TYPE_CHECKING:
    from sporo._io.exchange.interpreter import LoadedGraph

__all__ = ["GraphCell"]


class GraphCell(Cell):
    """The MindIR or ONNX model that `load` has read. Its weights are Parameters under the names that the file gives.

    `params_init` replaces weights by name. The file fixes what the layers do, so `set_train` changes nothing in it.

    >>> import tempfile
    >>> layer = nn.Dense(2, 1, weight_init="ones", bias_init="zeros")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ms.export(layer, ops.ones((1, 2)), file_name=f"{folder}/net", file_format="MINDIR")
    ...     net = nn.GraphCell(ms.load(f"{folder}/net.mindir"))
    >>> net(Tensor([[2.0, 3.0]])).tolist(), [weight.name for weight in net.trainable_params()]
    ([[5.0]], ['weight', 'bias'])
    """

    def __init__(
        self, graph: LoadedGraph, params_init: Mapping[str, Tensor] | None = None, obf_random_seed: None = None
    ) -> None:
        from sporo._io.exchange.interpreter import LoadedGraph

        super().__init__()
        if not isinstance(graph, LoadedGraph):
            raise TypeError(f"GraphCell: graph must be what sporo.load gives, not {type(graph).__name__}.")
        if obf_random_seed is not None:
            raise ValueError("GraphCell: obfuscated models are not supported; leave obf_random_seed out.")
        check.instance("params_init", params_init, Mapping | None)
        self._function = graph.function
        self._adapters: dict[str, tuple[str, str]] = {}  # by a weight's name, those of its LoRA matrices
        self._weights = {
            name: Parameter(Tensor.from_numpy(array), name, name not in graph.frozen)
            for name, array in graph.weights.items()
        }
        self._own["_weights"] = self._weights  # a file's names need not be fit for attributes
        for name, value in (params_init or {}).items():
            check.instance(f"params_init[{name!r}]", value, Tensor)
            if name not in self._weights:
                raise ValueError(f"GraphCell: params_init names {name!r}, but the weights are {list(self._weights)}.")
            self._weights[name].set_data(value)

    def construct(self, *inputs: Any) -> Any:
        return self._function(self._weights, inputs, self._adapters)

    def _put(self, name: str, weight: Parameter | None) -> None:
        """Add, replace or remove a weight. The table is a new one, since a copy of this cell may share the old."""
        self._weights = self._own["_weights"] = dict(self._weights)
        if weight is None:
            del self._weights[name]
        else:
            self._weights[name], weight.name = weight, self._prefix + name

    def extend_repr(self) -> str:
        return repr(self._function.path)
