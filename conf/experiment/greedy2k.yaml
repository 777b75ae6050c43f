# @package _global_
defaults:
  - override /dataset: math500
temperature: 0.0
max_new_tokens: 2048
