"""A transformers or peft model in the caller's memory, which we borrow and give back unchanged."""
