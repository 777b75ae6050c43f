"""Numbers as the paper prints them."""

from evalharness.rank.records import Cell, Certainty

GAP = "—"


def percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction * 100:.2f}"


def score(cell: Cell) -> str:
    if cell.accuracy is None:
        return GAP
    return percent(cell.accuracy) + ("" if cell.stderr is None else f" ±{percent(cell.stderr)}")


def signed(z: float, minus: str = "−") -> str:
    return f"{z:+z.2f}".replace("-", minus)


def rank_range(certainty: Certainty) -> str:
    best, worst = certainty.best_rank, certainty.worst_rank
    return str(best) if best == worst else f"{best}–{worst}"


def chance(share: float, candidates: int) -> str:
    """Draws can't show that something is impossible or certain."""
    if candidates > 1 and not 0.001 <= share <= 0.999:
        return "<0.1%" if share < 0.001 else ">99.9%"
    return f"{share:.1%}"


def lost_shares(cell: Cell) -> str:
    """For our own runs, the shares that were cut off by the cap and that gave no answer."""
    if cell.truncated is None or cell.no_answer is None:
        return ""
    return f"{cell.truncated:.1%} cut off, {cell.no_answer:.1%} no answer"
