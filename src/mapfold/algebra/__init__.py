"""The two-phase matrix product over a semiring, and its tile kernels."""
