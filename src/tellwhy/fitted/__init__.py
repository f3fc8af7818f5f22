"""The second route: train a model that predicts from a little evidence, and shows it."""
