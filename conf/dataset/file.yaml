# Chosen by dataset.path=.
path: ???
