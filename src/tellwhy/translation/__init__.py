"""Translation that shows where each word came from."""

from tellwhy.translation.auditing import audit_translators
from tellwhy.translation.fitting import fit_translator
from tellwhy.translation.translator import Translator

__all__ = ["Translator", "audit_translators", "fit_translator"]
