kind: runs
path: null  # the folder to search; by default, the one in `runs`
