runs: runs
model: null        # a part of a model's name, or the start of its weights' hash
unused_days: null  # only the models that no run has used for so long
all: false         # lets `prune` go without either
