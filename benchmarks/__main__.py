"""`python -m benchmarks [AREA ...]` prints a Markdown table, and exits 1 if a ratio is below its floor."""

import os
import sys
from importlib import import_module

AREAS = (
    "certify",
    "cheapest",
    "lsvi",
    "rllib",
    "products",
    "rllib_overhead",
    "wrapper",
    "adversarial",
    "continuous",
    "wide",
    "startup",
    "questions",
)

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
for forced in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # They would hold back our BLAS, and not the peers'.
    os.environ.pop(forced, None)
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def times(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×" if ratio >= 1 else f"1/{1 / ratio:.3g}"


def main() -> int:
    print(
        "| work | ours, CPU s | peer | peer, CPU s | ratio | floor | aim | note |", "|---" * 8 + "|", sep="\n"
    )
    missed = []
    for area in sys.argv[1:] or AREAS:
        for row in import_module(f"benchmarks.{area}").rows():
            peer_seconds = "" if row.peer_seconds is None else f"{row.peer_seconds:.3g}"
            ratios = map(times, (row.ratio, row.must, row.aim))
            print(
                f"| {' | '.join([row.work, f'{row.seconds:.3g}', row.peer, peer_seconds, *ratios, row.note])} |",
                flush=True,
            )
            if row.must is not None and row.ratio < row.must:
                missed.append(row.work)
    for work in missed:
        print(f"below its floor: {work}", file=sys.stderr)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
