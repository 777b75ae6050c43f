"""Problems from a file, the Hub or our own generator, and the prompts made from them."""
