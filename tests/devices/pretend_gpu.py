"""A second device for machines that have none. ``pytest -p devices.pretend_gpu`` makes it tellwhy's default.

Its tensors hold real numbers on the CPU, and are as strict as a GPU's: they mix with no other tensors but single
numbers and indices, NumPy cannot read them, and as on Apple's, none is float64. It says nothing of speed or of kernels.
Registering it changes the whole process, so the suite uses it only in a process of its own.
"""

from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten


class Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


_setup_privateuseone_for_python_backend("pretend", Backend())
DEVICE = torch.device("pretend", 0)
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
READ_BY_HOST = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2, aten.bincount}


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = cls._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"Remote({self.held})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("NumPy cannot read a tensor on another device.")
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return compute(func, args, kwargs or {})


def tensors_in(values):
    """An operator's arguments nest one deep. Torch's own walk of trees would take most of these tests' time."""
    flat = (one for value in values for one in (value if type(value) in (list, tuple) else (value,)))
    return [one for one in flat if isinstance(one, torch.Tensor)]


def changed(change, value):
    if type(value) in (list, tuple):
        return type(value)([changed(change, one) for one in value])
    return change(value) if isinstance(value, torch.Tensor) else value


def held(tensor):
    return tensor.held if isinstance(tensor, Remote) else tensor


def compute(func, args, kwargs):
    tensors = tensors_in((*args, *kwargs.values()))
    remote, name = any(isinstance(tensor, Remote) for tensor in tensors), func.overloadpacket
    target = kwargs.get("device")
    if not remote and (target is None or target.type != DEVICE.type):
        return func(*args, **kwargs)
    indices = [index for index in args[1] if index is not None] if name in INDEXING else []
    local = [tensor for tensor in tensors if not isinstance(tensor, Remote)]
    strays = [t for t in local if t.dim() and not any(t is index for index in indices)]
    changed_here = func._schema.is_mutable and any(args[0] is tensor for tensor in local)
    if remote and (strays or changed_here) and name is not aten.copy_:
        raise RuntimeError(f"{func} was given tensors on two devices.")
    stays = not changed_here if target is None else target.type == DEVICE.type
    copied = (name is aten._to_copy and remote != stays) or (name is aten.copy_ and local)
    blocking = copied and not (stays and (kwargs.get("non_blocking") or any(args[2:])))
    chosen = any(index.dtype == torch.bool or not isinstance(index, Remote) for index in indices)
    if not Pretending.may_wait and (name in READ_BY_HOST or blocking or chosen):
        raise RuntimeError(f"{func} would make the host wait for a GPU.")
    plain, options = changed(held, args), {key: changed(held, value) for key, value in kwargs.items()}
    result = func(*plain, **(options if target is None else options | {"device": torch.device("cpu")}))
    if not stays:
        return result
    if any(tensor.dtype == torch.float64 for tensor in tensors_in([result])):
        raise TypeError(f"{func} would give float64, which Apple's GPUs lack.")
    result = changed(Remote, result)
    aliases = remote and (func.is_view or func._schema.is_mutable)
    return return_and_correct_aliasing(func, args, kwargs, result) if aliases else result


@torch.library.impl("aten::_thnn_fused_lstm_cell", "AutogradPrivateUse1")
def lstm_cell(from_input, from_state, cell, input_bias, state_bias):
    """Every device but the CPU is expected to bring this one."""
    enter, forget, new, leave = (from_input + from_state + input_bias + state_bias).chunk(4, 1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell, cell


class Pretending(TorchDispatchMode):
    may_wait = True

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if not types and not (kwargs and kwargs.get("device")):
            return func(*args, **kwargs or {})
        return compute(func, args, kwargs or {})


@contextmanager
def no_waiting():
    Pretending.may_wait = False
    try:
        yield
    finally:
        Pretending.may_wait = True


@pytest.fixture(scope="session", autouse=True)
def pretend_gpu():
    from tellwhy.core import devices

    torch._C._set_only_lift_cpu_tensors(True)  # So that torch.tensor(..., device=...) is a copy that the mode sees.
    with pytest.MonkeyPatch.context() as patch, Pretending(), torch.autograd.set_multithreading_enabled(False):
        patch.setattr(devices, "_best_device", lambda: str(DEVICE))
        yield
