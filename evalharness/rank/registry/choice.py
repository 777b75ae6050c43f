"""Choose the runs that give one candidate's score on one benchmark."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set

from evalharness.rank.experiment.grids import GridValue
from evalharness.rank.records import BenchmarkScore
from evalharness.rank.registry.jobs import Job, JobSetting
from evalharness.rank.registry.screening import OVERRULED_BY_GRID, Decision, is_low, screen
from evalharness.rank.settings import Rules

_DAY_SECONDS = 86_400


def preferred_setting(rules: Rules) -> JobSetting:
    return JobSetting(rules.harness, rules.repeats, rules.timeout_multiplier)


def choose(
    jobs: Sequence[Job], grid: Sequence[GridValue], rules: Rules, tasks: Set[str] = frozenset()
) -> tuple[BenchmarkScore, dict[Job, Decision]]:
    """The cell, and a decision for every job. `tasks` are the column's, where they are known."""
    jobs = sorted(jobs, key=lambda job: (job.when, job.id))
    dropped = screen(jobs, rules, tasks)
    clean = [job for job in jobs if job not in dropped]
    usual = next(_generations(_by_setting(clean, rules)[0], rules)) if clean else []
    kept, flags = _follow_grid(jobs, dropped, usual, grid, rules) if grid else (usual, [])

    decisions = dropped | {job: _passed_over(job, kept, kept != usual) for job in clean}
    rule = "grid" if grid else "averaged" if len(kept) > 1 else "kept"
    reason = f"one of {len(kept)} repeats averaged" if len(kept) > 1 else "the score"
    reason += "; it gives the grid's value" if grid else ""
    decisions |= dict.fromkeys(kept, Decision(rule, reason, kept=True))
    if not kept:
        return BenchmarkScore(flags=(*flags, *([] if clean else [_why_none(dropped)]))), decisions
    cell = BenchmarkScore(
        accuracy=_mean(kept),
        stderr=next((job.stderr for job in kept if job.stderr is not None), None),
        trace=next((job.trace for job in kept if job.trace), None),
        flags=(*flags, *_cautions(kept, rules)),
        runs=tuple(job.id for job in kept),
        tasks=kept[0].tasks,
    )
    return cell, decisions


def _by_setting(jobs: list[Job], rules: Rules) -> list[list[Job]]:
    """Jobs grouped by setting: the preferred first, then the nearest, then the earliest."""
    groups = defaultdict(list)
    for job in jobs:
        groups[job.setting].append(job)
    wanted = preferred_setting(rules)
    order = sorted(
        groups,
        key=lambda one: (
            one != wanted,
            one.harness != wanted.harness,
            one.repeats != wanted.repeats,
        ),
    )
    return [groups[setting] for setting in order]


def _generations(jobs: list[Job], rules: Rules) -> Iterator[list[Job]]:
    generation = jobs[:1]
    for job in jobs[1:]:
        if (job.when - generation[0].when).total_seconds() > rules.generation_days * _DAY_SECONDS:
            yield generation
            generation = []
        generation.append(job)
    yield generation


def _follow_grid(
    jobs: list[Job],
    dropped: dict[Job, Decision],
    usual: list[Job],
    grid: Sequence[GridValue],
    rules: Rules,
) -> tuple[list[Job], list[str]]:
    agreed = all(one.agrees_with(other) for one, other in itertools.combinations(grid, 2))
    cited = " and ".join(dict.fromkeys(map(str, grid)))
    flags = [] if agreed else [f"The grids disagree: {cited}."]
    enough = all if agreed else any
    for runs, overruled in _options(jobs, dropped, rules):
        accuracy = _mean(runs)
        if enough(value.is_given_by(accuracy) for value in grid):
            if overruled:
                flags.append(f"Follows the grid ({cited}), which overrules {overruled}.")
            elif runs != usual:
                flags.append(
                    f"Follows the grid ({cited}); the rules alone give {_mean(usual):.2%}."
                )
            return runs, flags
    instead = f" The rules alone give {_mean(usual):.2%}." if usual else ""
    return [], [*flags, f"No clean run gives the grid's value ({cited}).{instead}"]


def _options(
    jobs: list[Job], dropped: dict[Job, Decision], rules: Rules
) -> Iterator[tuple[list[Job], str]]:
    """Each set of runs that a grid may mean, likeliest first, and the threshold it would break."""
    settings = _by_setting([job for job in jobs if job not in dropped], rules)
    for group in settings:
        yield from ((generation, "") for generation in _generations(group, rules))
        yield from (([job], "") for job in group)
    for group in settings:
        for count in range(2, len(group) + 1):
            yield group[:count], f"the {rules.generation_days:g}-day limit on a generation"
    doubtful = [job for job in jobs if job not in dropped or dropped[job].rule in OVERRULED_BY_GRID]
    for group in _by_setting(doubtful, rules):
        for runs in [*_generations(group, rules), *([job] for job in group)]:
            if broken := [dropped[job] for job in runs if job in dropped]:
                yield runs, f"the {broken[0].rule} rule ({broken[0].reason})"


def _passed_over(job: Job, kept: list[Job], by_grid: bool) -> Decision:
    if by_grid:
        return Decision("grid", "it does not give the grid's value")
    if job.setting != kept[0].setting:
        unrecorded = "" if job.has_multiplier else "; this run's multiplier is not recorded"
        return Decision("setting", f"the setting used is {kept[0].setting}{unrecorded}")
    if job.date is None:
        return Decision("generation", "it has no date")
    days = (job.when - kept[0].when).total_seconds() / _DAY_SECONDS
    return Decision("generation", f"{days:.1f} days after the earliest clean run")


def _cautions(kept: list[Job], rules: Rules) -> Iterator[str]:
    if kept[0].setting != (wanted := preferred_setting(rules)):
        yield f"Run with ({kept[0].setting}), not the preferred ({wanted})."
    if not all(job.has_multiplier for job in kept):
        yield "The timeout multiplier is not recorded, and is taken as 1."
    if any(job.completed is None or not job.planned for job in kept):
        yield "A run has no usable stats, so its validity could not be checked."
    if any(is_low(job, rules) for job in kept):
        yield f"A run scored {rules.degenerate_accuracy:.0%} or less: check for a broken batch."
    if all(job.stderr is None for job in kept):
        yield "No standard error is reported."


def _why_none(dropped: dict[Job, Decision]) -> str:
    if not dropped:
        return "No run."
    if len(dropped) == 1:
        [(rule, reason, _)] = dropped.values()
        return f"Its only run was dropped ({rule}): {reason}."
    counts = Counter(decision.rule for decision in dropped.values())
    return f"Every run was dropped: {', '.join(f'{n} {rule}' for rule, n in counts.items())}."


def _mean(jobs: list[Job]) -> float:
    return math.fsum(job.accuracy or 0.0 for job in jobs) / len(jobs)
