"""The generators beside our own engine: transformers, and OpenAI-compatible servers."""
