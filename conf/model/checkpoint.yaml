# Chosen by model.path=. It sets nothing, so that checkpoints are compared alike.
path: ???
