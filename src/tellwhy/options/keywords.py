"""Which options each public function takes.

Type checkers read ``keywords.pyi`` in place of this file. After changing an option, write that again with::

    python -m tellwhy.options.stub
"""

from tellwhy.options.commands import AuditOptions, CompareOptions, ExplainOptions, OutsideOptions
from tellwhy.options.data import DataOptions, FileOptions, TeacherOptions, TextOptions
from tellwhy.options.describing import LEADING, keywords
from tellwhy.options.direct import DirectOptions, OverviewOptions
from tellwhy.options.settings import Settings
from tellwhy.options.translation import TranslationExplainOptions, TranslationOptions

ExplainKeywords = keywords(
    "ExplainKeywords", ExplainOptions, DirectOptions, TranslationExplainOptions, main=LEADING["explain"]
)
ExplainerKeywords = keywords("ExplainerKeywords", DirectOptions, main=("threshold", "positive", "keep", "change"))
ExplainerCallKeywords = keywords(
    "ExplainerCallKeywords",
    DirectOptions,
    main=("keep", "holds", "change"),
    without=DirectOptions.model_fields.keys() - DirectOptions.for_each_call,
)
OverviewKeywords = keywords(
    "OverviewKeywords", OverviewOptions, DirectOptions, main=LEADING["overview"], without=OverviewOptions.of_single_rows
)
FitKeywords = keywords("FitKeywords", Settings, TeacherOptions, main=LEADING["fit"], without=("teacher", "method"))
ModelKeywords = keywords("ModelKeywords", ExplainOptions, TeacherOptions, main=("keep", "threshold", "full"))
TranslatorKeywords = keywords(
    "TranslatorKeywords",
    TranslationExplainOptions,
    DataOptions,
    main=("beam", "text"),
    without=DataOptions.model_fields.keys() - {"text", "id", *FileOptions.model_fields},
)
AuditKeywords = keywords("AuditKeywords", AuditOptions, TeacherOptions, main=LEADING["audit"], without=("teacher",))
CompareKeywords = keywords(
    "CompareKeywords",
    CompareOptions,
    Settings,
    TeacherOptions,
    main=LEADING["compare"],
    without=("teacher", "method", *TranslationOptions.model_fields),
)
StudyKeywords = keywords("StudyKeywords", OutsideOptions, DataOptions, TextOptions, without=("teacher", "vectors"))
