name: aime25
hub: math-ai/aime25
split: test
