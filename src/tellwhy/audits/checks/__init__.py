"""The findings, in the order of the report."""

from tellwhy.audits.checks.annotations import Annotations
from tellwhy.audits.checks.attention.check import AttentionTests
from tellwhy.audits.checks.base import Check
from tellwhy.audits.checks.competence import Competence
from tellwhy.audits.checks.concepts import ConceptTests
from tellwhy.audits.checks.differences import Differences
from tellwhy.audits.checks.eraser import Eraser
from tellwhy.audits.checks.examples import Examples
from tellwhy.audits.checks.fidelity import Fidelity
from tellwhy.audits.checks.finding import Finding
from tellwhy.audits.checks.fixed import Fixed
from tellwhy.audits.checks.glance import Glance
from tellwhy.audits.checks.holding import Holding
from tellwhy.audits.checks.leak import LeakTest
from tellwhy.audits.checks.rates import Rates
from tellwhy.audits.checks.scores import Scores
from tellwhy.audits.checks.seeds import Seeds
from tellwhy.audits.checks.subgroups import Subgroups
from tellwhy.audits.checks.sufficiency import Sufficiency
from tellwhy.audits.checks.usage import Usage

CHECKS: list[type[Check]] = [Holding, Finding, Scores, Glance, Competence, Sufficiency, Fixed, Differences, LeakTest]
CHECKS += [ConceptTests, AttentionTests, Examples, Usage, Fidelity, Annotations, Eraser, Rates, Seeds, Subgroups]
