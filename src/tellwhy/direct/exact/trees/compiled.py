"""Settings and machine instructions for the compiled loops.

Some of those loops cast an index to ``np.uint64``. That spares numba its check for a negative index.
"""

from functools import cache, partial
from typing import Any

import numba
from llvmlite import ir
from numba import extending
from numba.core import event

from tellwhy.core.notices import Clock, notice

LANES = 4  # The number of float64 values that ``add_lanes`` adds at once.

_njit: Any = partial(numba.njit, cache=True, nogil=True, error_model="numpy")
compiled = _njit()
# A function that allocates nothing can skip reference counting, which would cost more than its work on a single row.
uncounted = _njit(_nrt=False)
# Only compiled code calls the next three kinds. They compile sooner, since they need no entry point for Python, and no
# version for each constant that they are given.
_jitable: Any = partial(extending.register_jitable, _nrt=False, error_model="numpy", no_cfunc_wrapper=True)
step = _jitable()
inner = _jitable(forceinline=True)
summing = _jitable(fastmath={"reassoc", "nsz", "nnan", "arcp"})  # Its sums may be split among a vector's lanes.
intrinsic: Any = extending.intrinsic  # Callers leave out the first argument, which a type checker cannot know.


@cache
def _announce() -> None:
    notice("Compiling tellwhy's loops for this machine. That takes up to a minute, and is done only once.")


class _Compiling(event.Listener):
    """numba calls it only where its cache has no compiled version."""

    def __init__(self) -> None:
        self._began: list[float] = []
        """One function's compilation includes that of the functions that it calls."""

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("tellwhy."):
            _announce()
        self._began.append(Clock.now())

    def on_end(self, ended: Any) -> None:
        Clock.left_out += Clock.now() - self._began.pop()


event.register("numba:compile", _Compiling())


@intrinsic
def add_lanes(typing_context: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
    """Do ``target[at : at + LANES] += source[start : start + LANES]`` on flat float64 arrays, in one instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(position: int) -> Any:
            data = context.make_array(signature.args[position])(context, builder, arguments[position]).data
            return builder.bitcast(builder.gep(data, [arguments[position + 1]]), vector.as_pointer())

        vector = ir.VectorType(ir.DoubleType(), LANES)
        into, added = address(0), address(2)
        builder.store(builder.fadd(builder.load(into, align=8), builder.load(added, align=8)), into, align=8)

    return numba.void(target, numba.intp, source, numba.intp), generate


@intrinsic
def count_bits(typing_context: Any, pattern: Any) -> Any:
    """Return the number of bits that are set in an integer."""
    return numba.int64(numba.int64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])
