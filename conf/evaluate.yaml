# Later entries win: these values, then the model's, the dataset's, the experiment's, the command line.
defaults:
  - _self_
  - model: reasoning
  - dataset: math500
  - prompt: boxed
  - suite: null
  - experiment: null

data_dir: null
limit: null
samples: 1
shots: 0

max_new_tokens: 32768
temperature: 0.0
top_p: 1.0
top_k: 0
min_p: 0.0
presence_penalty: 0.0
frequency_penalty: 0.0
repetition_penalty: 1.0
seed: 0

device: auto
dtype: auto
batch_size: auto
compile: false
speculate: true
kernels: fast
gpu_memory: 0.9
cache_tokens: null
gpus: 1
ray_address: null
workers: auto
sandbox: auto

runs: runs
out: null
reuse: true
race: false
dry_run: false
log: []
