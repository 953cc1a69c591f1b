"""canter."""
