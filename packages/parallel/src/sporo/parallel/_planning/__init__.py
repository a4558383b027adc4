"""The automatic modes: from the graph of a whole step to the graph that one rank runs.

The mesh's axes are taken in turn. For each, `search` gives every node one of its `rules`, and `rewrite` shrinks the
graph to one side of that axis, with `moves` where placements differ. `stages` then keeps one stage of a pipeline.
"""

__role__ = "support"
