"""Writes a model as ONNX or as a torch.export program. See docs/deployment.md."""
