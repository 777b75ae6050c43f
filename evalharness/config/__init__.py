"""From a command line, or a list of overrides, to a checked config."""
