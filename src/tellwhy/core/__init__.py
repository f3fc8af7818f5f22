"""What every layer shares: units, inputs, explanations, errors, notices and safe writing of files."""

from tellwhy.core.budget import Amount, Budget, check_fits
from tellwhy.core.errors import InputError, TellwhyError, TrainingError, blaming, require
from tellwhy.core.explanation import Claim, Explanation, Prototypes, decide
from tellwhy.core.files import PathLike, atomic, cache_folder, check_output, spreadsheet_safe, write_text
from tellwhy.core.inputs import Inputs, cut, digests
from tellwhy.core.intervals import Figure, Resampler, figure
from tellwhy.core.messages import Option
from tellwhy.core.notices import is_main_process, no_repeats, notice, printable, progress, warn
from tellwhy.core.units import Units
