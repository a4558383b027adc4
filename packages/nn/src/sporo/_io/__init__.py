"""Files: checkpoints, ONNX and MindIR, and the wire format that they share. `train` shows their public names."""

__role__ = "support"
