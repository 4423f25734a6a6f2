"""What knows torch, JAX or TensorFlow: their arrays, nested batches, and delivery."""
