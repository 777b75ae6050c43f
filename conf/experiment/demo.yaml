# @package _global_
defaults:
  - override /model: smollm2
  - override /dataset: starter
  - override /prompt: plain
limit: 48
temperature: 0.0
max_new_tokens: 192
