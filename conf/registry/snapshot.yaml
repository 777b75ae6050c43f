kind: snapshot
path: null  # a ranking's folder, or a folder of <table>.jsonl files
