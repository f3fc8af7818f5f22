"""Translation that shows where each word came from."""

from tellwhy.model.translation.auditing import audit_translators
from tellwhy.model.translation.fitting import fit_translator
from tellwhy.model.translation.translator import Translator

__all__ = ["Translator", "audit_translators", "fit_translator"]
