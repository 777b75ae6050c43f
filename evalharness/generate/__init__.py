"""Token ids in, token ids out. Only this stage imports torch, and only once an engine opens."""
