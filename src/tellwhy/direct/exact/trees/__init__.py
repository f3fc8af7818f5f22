"""Tree ensembles as arrays, and their Shapley values. Importing any module here imports numba.

Read in this order: ``forest`` (nodes and splits), ``leaves`` (each leaf as a conjunction of conditions), ``patterns``
(which conditions a row fails), ``formulas`` (the Shapley values of one leaf) and ``shapley`` (the sum over leaves).
``terms`` holds what is computed ahead, and ``survivors`` speeds up a single row in a deep forest.

numba's cache notices changes only to the file that defines a function. After editing a compiled function that another
file calls, delete ``__pycache__``.
"""
