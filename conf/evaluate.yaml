# Later entries win: these values, then the model's, then the experiment's, then the command line.
defaults:
  - _self_
  - model: reasoning
  - dataset: math500
  - prompt: boxed
  - experiment: null

data_dir: null
limit: null
samples: 1
shots: 0

max_new_tokens: 32768
temperature: 0.0
top_p: 1.0
top_k: 0
seed: 0

device: auto
dtype: auto
batch_size: auto
compile: false
kernels: fast
gpu_memory: 0.9
cache_tokens: null
gpus: 1
ray_address: null

runs: runs
out: null
reuse: true
