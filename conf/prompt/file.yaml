# Chosen by prompt.path=.
path: ???
