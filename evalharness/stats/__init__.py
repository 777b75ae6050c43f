"""Statistics over sample rows: mappings with the columns of `samples.parquet`.

- `scores.accuracy(rows)`: the mean over problems, its standard error and its interval.
- `scores.breakdowns(rows, columns)`: the same for each subject, level and so on.
- `repeats.repeat_scores(rows, ...)`: avg@k, pass@k and maj@k.
- `budget.budget_curve(rows, ...)`: accuracy at lower token caps.
- `paired.compare(runs)`: every pair's difference, and which are tied.

Every result is a dataclass of plain values, which `dataclasses.asdict` makes fit for JSON.
"""
