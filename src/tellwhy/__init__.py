"""Train models that show the evidence for each prediction, and check that the evidence is honest."""
