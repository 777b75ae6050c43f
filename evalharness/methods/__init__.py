"""The ways in which a run gets its answers: generated here, by likelihood, or from a server."""
