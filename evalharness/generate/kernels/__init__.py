"""The model's operations: plain torch, and faster twins of them for the CPU and for CUDA."""
