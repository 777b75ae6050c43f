hub: HuggingFaceH4/aime_2024
split: train
