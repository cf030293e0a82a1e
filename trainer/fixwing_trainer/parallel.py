"""Fits candidates side by side through joblib, with the same results however many run at once."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from joblib import Parallel, delayed, effective_n_jobs
from threadpoolctl import threadpool_limits

Candidate = TypeVar("Candidate")
Fitted = TypeVar("Fitted")


def in_parallel(
    fit: Callable[[Candidate], Fitted], candidates: Sequence[Candidate], jobs: int, progress: Callable[[float], None]
) -> list[Fitted]:
    """With one job, a backend that the caller has set up, such as Dask, decides how many."""
    results: list[Fitted] = []
    with Parallel(jobs if jobs > 1 else None) as parallel:
        size = 4 * effective_n_jobs(parallel.n_jobs) if parallel.n_jobs != 1 else 1
        for first in range(0, len(candidates), size):
            progress(first / len(candidates))
            results += parallel(delayed(_on_one_thread)(fit, each) for each in candidates[first : first + size])
    progress(1.0)
    return results


def _on_one_thread(fit: Callable[[Candidate], Fitted], candidate: Candidate) -> Fitted:
    """The number of threads would change the last bits, and so at times the choice."""
    with threadpool_limits(1):
        return fit(candidate)
