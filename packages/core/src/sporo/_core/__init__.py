"""The engine. A layer imports only earlier ones: base, tensor, dispatch, primitives, backend, autodiff, graph."""

__role__ = "engine"
