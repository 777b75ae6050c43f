"""CUDA kernels: cuBLAS for products with weights, Triton for the rest."""
