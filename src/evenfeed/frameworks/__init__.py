"""All that knows torch, JAX or TensorFlow: arrays, nested batches, delivery and ranks."""
