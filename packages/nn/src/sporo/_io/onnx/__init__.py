"""ONNX. Only `files` needs the onnx package."""
