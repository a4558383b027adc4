"""The engine, in layers. Each imports only those before it: base, tensor, dispatch, primitives, backend, autodiff, graph."""
