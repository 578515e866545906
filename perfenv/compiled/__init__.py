"""All that knows Numba: structs, kernels, the disk cache and the loops."""

from perfenv.compiled.kernels import Kernel, helper, invoke
from perfenv.compiled.methods import fields_of, problem_kernel, read_only
from perfenv.compiled.structs import Struct

__all__ = ["Kernel", "Struct", "fields_of", "helper", "invoke", "problem_kernel", "read_only"]
