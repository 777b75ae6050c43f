"""CPU kernels in numba, with oneDNN for products with weights where it is the faster."""
