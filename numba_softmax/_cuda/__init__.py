"""The GPU path: kernels, and what compiles and launches them."""
