"""From a program of primitive ops to a list of kernels and the buffers between them."""
