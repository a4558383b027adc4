"""Graph mode: trace a call to a Graph, optimise it, plan its memory, and replay it while its guards hold."""
