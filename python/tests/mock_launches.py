"""Launches the kernel of its argument on each device of mock_driver.c, with arrays of a library that is not known."""

import ctypes
import sys

import numpy

import tileguard

CUDA, LAUNCH_FAILED = 2, 719
driver = ctypes.CDLL("libcuda.so")
pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class OnDevice:
    def __init__(self, ordinal):
        self.ordinal = ordinal

    def __dlpack_device__(self):
        return CUDA, self.ordinal

    def __dlpack__(self, stream):
        capsule = numpy.ones(64, "float32").__dlpack__()
        (ctypes.c_int32 * 2).from_address(pointer_of(capsule, b"dltensor") + 8)[:] = self.__dlpack_device__()
        return capsule


for ordinal, outcome in [(1, 0), (2, 0), (3, 0), (3, LAUNCH_FAILED)]:
    ctypes.c_int.in_dll(driver, "wait_result").value = outcome
    try:
        tileguard.Kernel(sys.argv[1])(A=OnDevice(ordinal))
    except tileguard.DeviceError:
        print("DeviceError")
    print("current", driver.current_device(), flush=True)
