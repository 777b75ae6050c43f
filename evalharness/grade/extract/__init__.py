"""Find the final answer that a response states."""
