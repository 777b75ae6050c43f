hub: openai/gsm8k
subset: main
split: test
train_split: train
