# @package _global_
# Qwen3-0.6B with thinking off, which its card samples differently.
model:
  path: Qwen/Qwen3-0.6B
  thinking: false
temperature: 0.7
top_p: 0.8
top_k: 20
max_new_tokens: 32768
