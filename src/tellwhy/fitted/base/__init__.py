"""The contracts that the methods, the networks and the training loop share."""

from tellwhy.fitted.base.evidence import Evidence, EvidenceNetwork, MaskSet
from tellwhy.fitted.base.network import Network, Placed, adapt_networks, repeat
from tellwhy.fitted.base.objective import Objective, Schedule, frozen, weighted_mean
from tellwhy.fitted.base.rows import Batch, Rows
from tellwhy.fitted.base.tasks import Task
from tellwhy.fitted.base.units import TensorUnits, exporting, top
