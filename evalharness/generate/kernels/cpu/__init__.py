"""CPU kernels: oneDNN for products with weights, numba for the rest."""
