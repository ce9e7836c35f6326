"""From a JAX function to an ONNX model that takes batches of any size."""
