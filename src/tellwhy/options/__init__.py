"""Every option, as a pydantic field. Nothing here imports torch, so that ``--help`` is quick."""

from tellwhy.options.commands import AuditOptions, CompareOptions, FindingOptions, OutsideOptions
from tellwhy.options.data import COLUMN_OPTIONS, PATIENT_ID, DataOptions, FileOptions, TeacherOptions, TextOptions
from tellwhy.options.direct import DirectOptions, OverviewOptions
from tellwhy.options.group import Options
from tellwhy.options.methods import AttentionAuditOptions, AttentionOptions, SennOptions
from tellwhy.options.settings import Settings, TrainingOptions
from tellwhy.options.translation import TranslationExplainOptions, TranslationOptions
