"""The contracts that every layer shares. Those that need torch are imported on first use."""

import importlib
from typing import TYPE_CHECKING

from tellwhy.core.budget import Amount, Budget, check_fits
from tellwhy.core.errors import InputError, TellwhyError, TrainingError, blaming, require
from tellwhy.core.files import PathLike, atomic, cache_folder, check_output, spreadsheet_safe, write_text
from tellwhy.core.notices import at_least, is_main_process, notice, printable, progress, warn

if TYPE_CHECKING:
    from tellwhy.core.explainer import Claim, Evidence, Explainer, MaskSet, Prototypes
    from tellwhy.core.explanation import Explanation
    from tellwhy.core.intervals import Figure, Resampler, figure
    from tellwhy.core.network import Network, Placed, adapt_networks, repeat
    from tellwhy.core.objective import Objective, Schedule, frozen, weighted_mean
    from tellwhy.core.rows import Batch, Inputs, Rows, cut, digests
    from tellwhy.core.tasks import Task, decide
    from tellwhy.core.units import Units, exporting, top
else:

    def __getattr__(name: str) -> object:
        for module in "explainer", "explanation", "intervals", "network", "objective", "rows", "tasks", "units":
            if name[0] != "_" and name in (names := vars(importlib.import_module(f"{__name__}.{module}"))):
                return names[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
