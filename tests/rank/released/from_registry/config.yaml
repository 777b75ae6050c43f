stubs:
- mix-1
- mix-10
- José
- partial
- absent
experiment_dir: experiment
registry:
  kind: snapshot
  path: export
  timeout: 20.0
  retries: 3
  page_size: 5000
suite: null
by: model
rules:
  harness: terminus-2
  repeats: 3
  timeout_multiplier: 2.0
  max_errors: 0.1
  min_completed: 0.9
  max_summarization_errors: 0.05
  degenerate_accuracy: 0.02
  degenerate_gap: 0.05
  generation_days: 2.0
draws: 10000
seed: 5
runs: runs
out: from_registry
