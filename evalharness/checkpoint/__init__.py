"""A model's files: where they are, its architecture, its tokenizer and its chat template."""
