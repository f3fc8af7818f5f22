"""A fitted model of one target, called as a user's model is. Its predictions come from its evidence, as in use."""

from typing import Any

import torch

from tellwhy.adapters.base import Adapter
from tellwhy.fitted.explaining import device_of
from tellwhy.options import TeacherOptions


class FittedAdapter(Adapter):
    is_fitted_model, needs_checks = True, False

    def __init__(self, model: Any) -> None:
        super().__init__(model, TeacherOptions())
        self.task, self.classes = model.target.task, model.classes or None
        self.form = "probabilities" if self.classes else "values"

    @torch.no_grad()
    def call(self, batch: Any) -> Any:
        model = self.model
        if model.modality.kind == "image":
            output = model.explainer(torch.from_numpy(batch).to(device_of(model.explainer))).output
            mean = model.explainer.task.mean(output).cpu().numpy()
            return mean if self.classes else model.target.predictions(mean)
        return (model.predict_proba if self.classes else model.predict)(model.read_unreported(batch))
