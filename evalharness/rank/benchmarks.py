"""The paper's three in-distribution benchmarks, and the names that they go by."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Benchmark:
    title: str
    short: str
    headings: str  # a pattern for a grid's column heading, with only its letters and digits


_UNITS = re.compile(r"±\s*(se|stderr)\b|\b(acc|accuracy|score|n\s*=\s*\d+)\b", re.IGNORECASE)
FULL_SWE_BENCH = "swebench-verified"
ID_SUITE = {
    "swebench-verified-random-100-folders": Benchmark(
        "SWE-Bench-100", "swe", r"swe(bench)?((verified)?(random)?100(folders)?)?"
    ),
    "dev_set_v2": Benchmark(
        "OT-TBLite", "v2", r"(ot)?tblite(devsetv2)?|(dev(set)?)?v2((ot)?tblite)?"
    ),
    "terminal_bench_2": Benchmark("Terminal-Bench-2.0", "tb2", r"(terminalbench|tb)v?20?(tb2)?"),
}


def describe(name: str) -> Benchmark:
    return ID_SUITE.get(name) or Benchmark(name, name, re.escape(_letters(name)))


def benchmark_of_heading(heading: str, suite: list[str]) -> str | None:
    """The benchmark whose accuracy a grid's column holds. Errors and differences are not that."""
    text = _letters(_UNITS.sub("", heading))
    return next((name for name in suite if re.fullmatch(describe(name).headings, text)), None)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())
