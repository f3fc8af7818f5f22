"""Settings, building and the model file; fit, load, audit and compare."""
