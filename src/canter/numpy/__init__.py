"""NumPy's functions on canter arrays, as in `jax.numpy`."""
