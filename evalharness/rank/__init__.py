"""The ranking stage: candidates -> one score a benchmark -> z-scores -> tables."""
