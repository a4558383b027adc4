"""MindIR, the graph format of MindSpore. docs/formats.md describes the bytes."""
