defaults:
  - _self_
  - registry: supabase
  - suite: auto

stubs: []             # parts of model names, matched as literal text in any case
experiment_dir: null  # a folder whose trackers name the models, and whose grids decide among runs
by: model             # with registry=runs, `prompt` ranks templates

# Which of the registry's runs count. Shares are fractions of the planned trials.
rules:
  harness: terminus-2  # this and the next two are the preferred setting
  repeats: 3
  timeout_multiplier: 2.0
  max_errors: 0.10
  min_completed: 0.90
  max_summarization_errors: 0.05
  degenerate_accuracy: 0.02  # a run this low is dropped if one like it is
  degenerate_gap: 0.05       # this much higher
  generation_days: 3

draws: 10000  # for the intervals of ranks
seed: 0

runs: runs
out: null
