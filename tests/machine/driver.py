"""The few calls of CUDA's driver that the tests need. Under `weft run` they reach the machine, and otherwise a card."""

import ctypes

import numpy as np

_library = ctypes.CDLL("libcuda.so.1")


class DriverError(Exception):
    pass


def call(name, *arguments):
    if code := getattr(_library, name)(*arguments):
        raise DriverError(code)


def start():
    context = ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)


def run(ptx, name, blocks, threads, *arrays, prepare=None):
    """Launches a kernel on copies of the arrays, and returns those afterwards. `prepare` first gets their addresses."""
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    call("cuModuleLoadData", ctypes.byref(module), ptx.encode())
    call("cuModuleGetFunction", ctypes.byref(function), module, name.encode())
    arrays = [np.array(array, order="C") for array in arrays]
    addresses = [ctypes.c_uint64() for _ in arrays]
    for array, address in zip(arrays, addresses, strict=True):
        call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(array.nbytes))
    if prepare:
        prepare(arrays, addresses)
    for array, address in zip(arrays, addresses, strict=True):
        call("cuMemcpyHtoD_v2", address, array.ctypes, ctypes.c_size_t(array.nbytes))
    arguments = (ctypes.c_void_p * len(arrays))(*map(ctypes.addressof, addresses))
    call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, None, arguments, None)
    for array, address in zip(arrays, addresses, strict=True):
        call("cuMemcpyDtoH_v2", array.ctypes, address, ctypes.c_size_t(array.nbytes))
        call("cuMemFree_v2", address)
    call("cuModuleUnload", module)
    return arrays
