# Chosen by prompt.template=.
template: ???
