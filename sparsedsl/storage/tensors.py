"""Telling where another library's array lies, and bringing its values to NumPy."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ModelError

TO_HOST = "with .cpu() or cupy.asnumpy"
_DLPACK_CPU = 1


def is_tensor(data: Any) -> bool:
    """Whether it is an array of PyTorch, CuPy, or another library of the array API standard but NumPy."""
    if isinstance(data, np.ndarray) or not hasattr(type(data), "__dlpack_device__"):
        return False
    from array_api_compat import is_array_api_obj

    return is_array_api_obj(data)


def detached(tensor: Any) -> Any:
    """The same memory, outside any graph of gradients."""
    return tensor.detach() if getattr(tensor, "requires_grad", False) else tensor


def is_on_device(data: Any) -> bool:
    """Whether it is a tensor whose memory NumPy cannot share."""
    if not is_tensor(data):
        return False
    if data.__dlpack_device__()[0] != _DLPACK_CPU:
        return True
    try:
        np.asarray(detached(data))
    except (TypeError, RuntimeError):  # a type that NumPy lacks, or a device that only borrows the host's memory
        return True
    return False


def shared(data: Any) -> Any:
    """NumPy's view of a tensor in the host's memory. Anything else comes back as it is."""
    return np.asarray(detached(data)) if is_tensor(data) and not is_on_device(data) else data


def check_dense(tensor: Any, what: str) -> None:
    if "sparse" in str(getattr(tensor, "layout", "")):
        raise ModelError(f"{what} is a sparse tensor. Pass a scipy.sparse array, or call .to_dense() on it.")


def to_host(tensor: Any) -> Array:
    """A writable array in the tensor's type, or in float32 for a shorter float, which NumPy may lack."""
    import array_api_compat as compat

    xp = compat.array_namespace(tensor := detached(tensor))
    if xp.isdtype(tensor.dtype, "real floating") and xp.finfo(tensor.dtype).bits < 32:
        tensor = xp.astype(tensor, xp.float32)
    if compat.is_torch_array(tensor) or compat.is_cupy_array(tensor):  # only their latest copy through DLPack
        return np.asarray(compat.to_device(tensor, "cpu"))
    return np.require(np.from_dlpack(tensor, device="cpu"), requirements="W")
