"""Progress: a bar on a terminal, occasional log lines in a batch job."""

import logging
import sys
from time import monotonic
from typing import Self

import rich.console
import rich.progress

logger = logging.getLogger("fieldlink")

_LOG_INTERVAL_SECONDS = 15


class ProgressReporter:
    """Report, inside a ``with`` block, how many of `total` steps are completed."""

    def __init__(self, description: str, total: int) -> None:
        self._description = description
        self._total = total
        self._completed_count = 0
        self._bar = _make_progress_bar() if sys.stderr.isatty() else None

    def __enter__(self) -> Self:
        self._start_time = self._last_log_time = monotonic()
        if self._bar is None:
            self._log_progress()
        else:
            self._task_id = self._bar.add_task(self._description, total=self._total)
            self._bar.start()
        return self

    def advance_step(self) -> None:
        """Count one more step as completed."""
        self._completed_count += 1
        is_due = monotonic() - self._last_log_time >= _LOG_INTERVAL_SECONDS
        if self._bar is not None:
            self._bar.advance(self._task_id)
        elif self._completed_count == self._total or is_due:
            self._log_progress()

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def _log_progress(self) -> None:
        self._last_log_time = monotonic()
        elapsed = self._last_log_time - self._start_time
        logger.info(
            "%s: %d of %d, %.0f s", self._description, self._completed_count, self._total, elapsed
        )


def _make_progress_bar() -> rich.progress.Progress:
    return rich.progress.Progress(
        rich.progress.TextColumn("{task.description:<24}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=rich.console.Console(stderr=True),
        redirect_stdout=False,
        refresh_per_second=4,
    )


class StageTimer:
    """The wall-clock duration of each stage of a job, in seconds."""

    def __init__(self) -> None:
        self._start_time = self._stage_start_time = monotonic()
        self._timings: dict[str, float] = {}

    def end_stage(self, name: str) -> None:
        """Record the time since the previous stage ended."""
        start, self._stage_start_time = self._stage_start_time, monotonic()
        self._timings[name] = round(self._stage_start_time - start, 2)

    def get_timings(self) -> dict[str, float]:
        return self._timings | {"total": round(monotonic() - self._start_time, 2)}
