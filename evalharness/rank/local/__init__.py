"""Scores from the run folders of this harness itself."""
