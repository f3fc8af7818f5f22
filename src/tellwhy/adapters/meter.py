"""Saying how many calls a run may take before the first is made, and then showing how far it has come."""

from collections.abc import Callable
from contextlib import ExitStack

from tellwhy.core import Option, notice, progress
from tellwhy.core.notices import Advance, no_progress
from tellwhy.data.tables.cells import counted

_SECONDS_TO_FIRST_LINE = 3


class Meter(ExitStack):
    """Progress is counted in calls, so it moves within a row. A row that needs fewer than its limit skips the rest.

    Args:
        label: The name of the progress bar.
        count_rows: Gives the number of rows to explain, which may mean reading a file.
        outputs: How many of the model's outputs are explained. Each has its own set-up and its own calls.
        processes: Each repeats the set-up, and asks about the rows as they are.
    """

    def __init__(self, label: str, count_rows: Callable[[], int] = int, outputs: int = 1, processes: int = 1) -> None:
        super().__init__()
        self._label, self._count_rows, self._outputs, self._processes = label, count_rows, outputs, processes
        self._advance: Advance = no_progress
        self._total = self._done = self._set_up = self._for_a_row = self.finished_rows = 0
        self._is_replaying = False

    def state(self, set_up: int, for_a_row: int, rows: int | None = None, *, aloud: bool = True) -> None:
        """Begin with the most calls for one output's set-up and for each row. Only the first statement counts."""
        if self._total:
            return
        rows, outputs = self._count_rows() if rows is None else rows, self._outputs
        self._set_up, self._for_a_row = set_up * outputs, for_a_row
        repeated = (self._processes - 1) * (set_up + rows) * outputs
        if aloud:
            parts = [f"{self._set_up + repeated:,} to set up"] * bool(self._set_up + repeated)
            parts += [f"{for_a_row * outputs:,} a row for {counted(rows, 'row')}"] * bool(rows)
            most = self._set_up + repeated + rows * for_a_row * outputs
            notice(
                f"The model is asked about at most {most:,} inputs: {', and '.join(parts)} (see {Option('calls')})."
                if rows
                else f"To set up, the model is asked about at most {most:,} inputs (see {Option('calls')})."
            )
        self.start(self._set_up + rows * for_a_row * outputs)

    def start(self, total: int) -> None:
        self._total = total
        self._advance = self.enter_context(
            progress(self._label, total, first_line_after=_SECONDS_TO_FIRST_LINE, about="up to")
        )

    def answered(self, count: int, *, recalled: bool = False) -> None:
        """Answers that were ``recalled`` say nothing about the time that is left."""
        self._is_replaying, steps = recalled, min(count, self._total - self._done)
        self._done += steps
        self._advance(steps, timed=not recalled)

    def rows_finished(self, count: int) -> None:
        self.finished_rows += count
        skipped = self._set_up + self.finished_rows * self._for_a_row - self._done
        self.answered(max(0, skipped), recalled=self._is_replaying)
