"""Runs a trained policy: ONNX or TorchScript, with its normaliser and its recurrent state. Nothing here is public."""
