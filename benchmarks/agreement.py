"""Seeded awkward problems against Clarabel: is any wrongly converged, and how many stop or crash?

    python benchmarks/agreement.py [--first 0] [--count 5000] [--jobs 2]

The problems are in tests/awkward.py and the comparison is in tests/witness.py. Settings are the
defaults. It exits with 1 if any answer is wrong or any solve crashes.
"""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).resolve().parents[1]))

from tests.awkward import CHANCES, awkward_case
from tests.witness import held_against_clarabel

TOL = 1e-6
RESULTS = ("proven", "limit", "wrong", "crash")


def outcome(seed: int) -> tuple[str, bool, list[str], str]:
    """Return the result, whether Clarabel came as close, the traits, and a description."""
    case = awkward_case(seed)
    title = f"{seed}: {case.problem['loss'].name}, {case.problem['penalty'].name}, {case.traits}"
    try:
        summary, x = case.solve()
    except Exception as error:
        return "crash", False, case.traits, f"{title}: {error!r}"
    excess = held_against_clarabel(x, case)
    result = "limit" if not summary.converged else "wrong" if excess > TOL else "proven"
    return result, abs(excess) <= TOL, case.traits, f"{title}: {excess:.0e} above Clarabel"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    groups = ["all", *CHANCES, "neither raw units nor wild values"]
    counts = {group: Counter[str]() for group in groups}
    with ProcessPoolExecutor(arguments.jobs) as pool:
        seeds = range(arguments.first, arguments.first + arguments.count)
        for result, matched, traits, description in pool.map(outcome, seeds, chunksize=10):
            if result != "proven":
                print(result, description, flush=True)
            mild = [] if {"raw units", "wild values"} & set(traits) else groups[-1:]
            for group in ["all", *traits, *mild]:
                counts[group].update([result, "matched" if matched else "apart"])
    print(f"\n| Trait | Problems | {' | '.join(RESULTS)} | Clarabel within 1e-6 of ours |")
    print("|---" * 7 + "|")
    for group, count in counts.items():
        cells = [count[result] for result in RESULTS]
        print("|", " | ".join(map(str, [group, sum(cells), *cells, count["matched"]])), "|")
    sys.exit(bool(counts["all"]["wrong"] + counts["all"]["crash"]))


if __name__ == "__main__":
    main()
