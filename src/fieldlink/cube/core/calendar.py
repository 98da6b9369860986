"""The time axis of a cube, and its encoding as dates.

Stored files, and the sort keys of layers, encode undated step ``i`` as day ``i`` of the year 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta


def encode_step(step: int) -> datetime:
    return datetime.min + timedelta(days=step)


@dataclass(frozen=True)
class Calendar:
    """The steps of a series. `dates` is None if they are undated."""

    dates: tuple[date, ...] | None
    step_count: int

    @classmethod
    def decode_days(cls, days: Sequence[date | str]) -> Calendar:
        """Decode the result of `encode_days`, given as dates or in ISO format."""
        dates = tuple(date.fromisoformat(str(day)) for day in days)
        return cls(None if dates[0].year < 1000 else dates, len(dates))

    def encode_days(self) -> tuple[date, ...]:
        return self.dates or tuple(encode_step(step).date() for step in range(self.step_count))

    @property
    def season(self) -> tuple[date, date] | None:
        """The first and last dates."""
        return (self.dates[0], self.dates[-1]) if self.dates else None

    def compute_day_offsets(self, reference: Calendar) -> list[int]:
        """Return each step's days since the start of `reference`, or its index if undated."""
        if self.dates and reference.dates:
            return [(day - reference.dates[0]).days for day in self.dates]
        return list(range(self.step_count))

    def __str__(self) -> str:
        if self.dates is None:
            return f"{self.step_count} undated steps"
        return f"{self.step_count} dates from {self.dates[0]} to {self.dates[-1]}"
