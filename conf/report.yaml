inputs: ???  # run folders, or folders that hold runs
labels: []  # a name for each run; by default, what sets it apart
runs: runs
out: null  # a new folder under `runs`
