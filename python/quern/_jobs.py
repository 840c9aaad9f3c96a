"""Waits for the C API's jobs, and cancels them when the wait is cut short, as by Ctrl-C."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from quern._core import MOST_INPUTS, Job
from quern._errors import Error
from quern._reply import Result

Item = TypeVar("Item")


def run(
    items: Sequence[Item], start: Callable[[Item], Job], ahead: int, name: str = ""
) -> list[Result]:
    """Keeps `ahead` jobs going at once. Of several items, an error names the one at fault."""
    jobs: deque[Job] = deque()
    results: list[Result] = []
    try:
        while len(results) < len(items):
            index = len(results) + len(jobs)
            if index < len(items) and len(jobs) < ahead:
                jobs.append(start(items[index]))
            else:
                index = len(results)
                results.append(Result(*jobs[0].result()))
                jobs.popleft()
    except Error as error:
        if len(items) > 1:
            error.args = (f"{name} {index}: {error}",)
        raise
    finally:
        for job in jobs:
            job.cancel()
    return results


def floats(items: list[Item], start: Callable[[list[Item]], Job]) -> NDArray[np.float32]:
    """Joins the values of as many jobs as the items need."""
    batches = [items[at : at + MOST_INPUTS] for at in range(0, len(items), MOST_INPUTS)]
    results = run(batches, start, 2, f"counting in batches of {MOST_INPUTS}, batch")
    return np.frombuffer(bytearray().join(result.values for result in results), np.float32)


def pieces(job: Job) -> Generator[str, None, None]:
    try:
        while (text := job.next_text()) is not None:
            yield text
    finally:
        job.cancel()
