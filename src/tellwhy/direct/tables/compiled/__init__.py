"""The search for rules in compiled code, for models that ``direct.exact`` can read. It never calls the model.

Read in this order: ``layout`` (a model as arrays), ``trials`` (its output in 256 trials at once, with the instructions
in ``bits``), ``evidence`` (which columns to keep), ``widening`` (their ranges) and ``finder`` (which joins them).

numba's cache notices changes only to the file that defines a function. After editing a compiled function that another
file calls, delete ``__pycache__``.
"""
