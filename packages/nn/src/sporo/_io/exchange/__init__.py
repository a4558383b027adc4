"""Models as ONNX and MindIR files. docs/deployment.md says what users see, and docs/architecture.md how it works."""
