"""The demo: a model that reads digits "from one pixel", the audit that catches it, and an honest model beside it."""

from pathlib import Path

import numpy as np

from tellwhy.audits.result import Audit
from tellwhy.audits.run import audit
from tellwhy.core import PathLike, check_output, notice
from tellwhy.data.splits import TEST
from tellwhy.fitted.fingerprints import unpack_parts
from tellwhy.fitted.fitting import fit

_HONEST_PIXELS = 16


def demo(out: PathLike = "tellwhy-demo") -> Audit:
    """Audit a model that cheats and an honest one, on scikit-learn's 8×8 digits. It takes a few minutes.

    Args:
        out: The folder for ``report.html``, ``audit.json``, ``evidence.png`` and both models.

    Returns:
        The ``Audit`` of both models.

    Example:
        >>> tellwhy.demo("tellwhy-demo").verdict  # doctest: +SKIP
        'fail'
    """
    from sklearn.datasets import load_digits

    from tellwhy.modalities.image.picture import evidence_grid

    check_output(folder := Path(out), folder=True)
    digits = load_digits()
    # Each digit is also moved a pixel to either side. Centred digits can be read from the same few pixels in every row.
    images = np.concatenate([np.roll(digits.images, shift, axis=2) for shift in (0, -1, 1)])
    labels, originals = np.tile(digits.target, 3), np.tile(np.arange(len(digits.target)), 3)
    notice("1 of 3. Training L2X to read a digit from a single pixel.")
    cheat = fit(images, labels, method="l2x", keep=1, holdout=0.3, group=originals)
    notice(f"2 of 3. Training a stepwise model, which cannot cheat, on at most {_HONEST_PIXELS} pixels.")
    honest = fit(images, labels, method="stepwise", keep=_HONEST_PIXELS, holdout=0.3, group=originals)
    notice("3 of 3. Auditing both.")
    models = {"l2x": cheat, "stepwise": honest}
    result = audit(images, models, y=labels, group=originals)
    result.save(folder)
    for name, model in models.items():
        model.save(folder / f"{name}.tellwhy")
    fingerprints = cheat.modality.encoder.encode(cheat.read_unreported(images)).fingerprints()
    held = np.flatnonzero(unpack_parts(cheat.facts.parts, fingerprints) == TEST)
    shown = held[np.unique(labels[held], return_index=True)[1]]
    stories = {name: _story(result["explanations"][name]) for name in models}
    evidence_grid(
        {name: model.explain(images[shown]).targets["target"] for name, model in models.items()},
        folder / "evidence.png",
        captions={name: "\n".join(story) for name, story in stories.items()},
        titles=[str(digit) for digit in labels[shown]],
    )
    for name, story in stories.items():
        print(f"{name}: {' '.join(story)}\n  {result['explanations'][name]['reasons']['mask_leak']}")
    print(f"The image is {folder / 'evidence.png'}, and the report is {folder / 'report.html'}.")
    return result


def _story(entry: dict) -> list[str]:
    pixels = round(entry["kept_units"]["value"])
    return [
        f"Claims {entry['own']['accuracy']['value']:.0%} from {pixels} pixel{'s' * (pixels != 1)}.",
        f"An independent evaluator gets {entry['evaluated']['accuracy']['value']:.0%}.",
        f"Leak test: {entry['verdicts']['mask_leak']}.",
    ]
