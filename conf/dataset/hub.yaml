# Chosen by dataset.hub=.
hub: ???
