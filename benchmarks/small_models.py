"""The models that everywhere.py explains. They are cheap, so tellwhy is what is timed. ``spent`` is their own time."""

import functools
import time

import numpy as np
from PIL import Image

spent = [0.0]


def counted(function):
    @functools.wraps(function)
    def model(batch):
        start = time.process_time()
        answers = function(batch)
        spent[0] += time.process_time() - start
        return answers

    return model


def chances(scores):
    return 1 / (1 + np.exp(np.multiply.outer(np.asarray(scores), [1, -1])))


@functools.cache
def __getattr__(name):
    """A model that everywhere.py fitted, which is read when it is first named."""
    if not name.startswith("fitted_"):
        raise AttributeError(name)
    import joblib

    return joblib.load(f"{name}.joblib")


@counted
def of_tables(frame):
    return chances(frame["duration"] / 100 - frame["euribor3m"] + 3 * (frame["poutcome"] == "success") - 1)


@counted
def of_classes(frame):
    """The nearest of 200 points."""
    points = np.random.default_rng(0).normal(size=(frame.shape[1], 200))
    scores = np.exp(frame.to_numpy(float) @ points - (points**2).sum(0) / 2)
    return scores / scores.sum(1, keepdims=True)


@counted
def of_images(images):
    """How bright the middle is."""
    pixels = np.array([np.asarray(image.resize((32, 32), Image.Resampling.BOX), float) for image in images])
    return chances((pixels[:, 10:18, 12:20].reshape(len(images), -1).mean(1) - 75) / 5)


@counted
def of_texts(texts):
    weights = {"love": 4, "good": 3, "happy": 4, "thanks": 3, "not": -2, "miss": -3, "sad": -4, "no": -2}
    return chances(np.array([sum(weights.get(word, 0) for word in text.lower().split()) for text in texts]) - 0.5)


@counted
def of_signals(batch):
    return chances(8 * (np.abs(batch[:, 0]).max(1) / (batch[:, 0].std(1) + 1) - 6))


@counted
def of_prompts(prompts):
    """The first number in the prompt."""
    return [next((word for word in prompt.split() if word.isdigit()), "unknown") for prompt in prompts]
