hub: math-ai/aime25
split: test
