"""The tests of whether attention explains: Jain and Wallace's (2019), and Wiegreffe and Pinter's (2019)."""

from tellwhy.audits.checks.attention.examination import examine
from tellwhy.audits.checks.attention.subject import Effort, Subject

__all__ = ["Effort", "Subject", "examine"]
