"""What TileLang 0.1.16's own pass misses. Each kernel comes with its safe reading, on one block of two threads.

`B` starts as ones, and `A` as 10, 11, 12 and so on.
"""

from dataclasses import dataclass

import tilelang.language as T
from tilelang import tvm

tir = tvm.tirx


@dataclass(frozen=True)
class Miss:
    function: object
    buffer: str
    wanted: list


def numbers(start, end):
    return list(range(10 + start, 10 + end))


def staged(size, issue, *, dtype="float16", room=16, fill=None, strides=None):
    """Copies what `issue(S, A, thread)` puts in shared memory out to `B`."""
    source = T.StridedTensor((size,), strides, dtype) if strides else T.Tensor((size,), dtype)

    @T.prim_func
    def main(A: source, B: T.Tensor((room,), dtype)):
        with T.Kernel(1, threads=2):
            S, thread = T.alloc_shared((room,), dtype), T.get_thread_binding()
            if fill is not None:
                T.annotate_safe_value({A: fill})
            if thread == 0:
                for i in T.serial(room):
                    S[i] = 2
            T.sync_threads()
            issue(S, A, thread)
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            T.sync_threads()
            if thread == 0:
                for i in T.serial(room):
                    B[i] = S[i]

    return main


def copy(to, source, count=8, *predicate, name="tl.ptx_cp_async"):
    return tir.call_intrin("handle", tvm.ir.Op.get(name), to, source, count, *predicate)


def typed(element, mode):
    return T.access_ptr(element, mode, 8)


def raw(buffer, offset, mode):
    return tir.tvm_access_ptr(tir.type_annotation(buffer.dtype), buffer.data, offset, 8, mode)


@T.macro
def whole(S, A, thread):
    T.evaluate(copy(typed(S[thread * 8], "w"), typed(A[thread * 8], "r")))


@T.macro
def raw_bytes(S, A, thread):
    T.evaluate(copy(raw(S, thread * 8, 2), raw(A, thread * 8, 1), 16, name="tirx.ptx_cp_async"))


@T.macro
def predicated(S, A, thread):
    T.evaluate(copy(typed(S[thread * 8], "w"), typed(A[thread * 8], "r"), 8, thread == 1))


@T.macro
def shifted(S, A, thread):
    T.evaluate(copy(typed(S[thread * 8], "w"), typed(A[thread * 9], "r")))


@T.macro
def half_aligned(S, A, thread):
    T.evaluate(copy(typed(S[thread * 8], "w"), typed(A[thread * 4], "r")))


@T.macro
def by_elements(S, A, thread):
    for lane in T.vectorized(8):
        T.evaluate(copy(T.access_ptr(S[thread * 8 + lane], "w", 1), T.access_ptr(A[thread * 8 + lane], "r", 1), 1))


@T.macro
def into_shared(S, A, thread):
    S[thread * 16 + 3] = A[thread]


@T.macro
def constant(S, A, thread):
    S[thread] = A[9]


@T.macro
def ramps(S, A, thread):
    S[tir.Ramp(thread * 4, 1, 4)] = A[tir.Ramp(thread * 4, 1, 4)]


@T.macro
def loaded_index(S, A, thread):
    T.evaluate(copy(typed(S[thread * 4], "w"), typed(A[A[thread * 20] // 10 * 4], "r"), 4))


@T.macro
def wraps(S, A, thread):
    # In 32 bits the index of thread 1 is 4. TileLang works it out in 64.
    S[thread] = A[thread * A[0] * 429_496_730]


@T.prim_func
def atomic_tail(A: T.Tensor((8,), "float32"), B: T.Tensor((6,), "float32")):
    with T.Kernel(1, threads=2):
        thread = T.get_thread_binding()
        T.atomic_addx4(B[thread * 4], A[thread * 4])


MISSES = {
    "last_element": Miss(staged(9, whole), "A", numbers(0, 9) + [0] * 7),
    "last_element_raw_bytes": Miss(staged(9, raw_bytes), "A", numbers(0, 9) + [0] * 7),
    "constant_index": Miss(staged(4, constant), "A", [0, 0] + [2] * 14),
    "destination": Miss(staged(16, whole, room=12), "S", numbers(0, 12)),
    "shared_memory": Miss(staged(4, into_shared), "S", [2, 2, 2, 10] + [2] * 12),
    "index_load": Miss(staged(8, loaded_index, dtype="int32", room=8), "A", numbers(4, 8) + numbers(0, 4)),
    "atomic_tail": Miss(atomic_tail, "B", numbers(1, 7)),
    "safe_value": Miss(staged(8, whole, fill=7), "A", numbers(0, 8) + [7] * 8),
    "safe_value_and_predicate": Miss(staged(11, predicated, fill=7), "A", [0] * 8 + numbers(8, 11) + [7] * 5),
    "straddling_vector": Miss(staged(6, ramps, dtype="float32", room=8), "A", numbers(0, 6) + [0, 0]),
    "misaligned": Miss(staged(17, shifted), "A", numbers(0, 8) + numbers(9, 17)),
    "half_aligned": Miss(staged(16, half_aligned), "A", numbers(0, 8) + numbers(4, 12)),
    "strided": Miss(staged(16, by_elements, strides=(2,)), "A", numbers(0, 32)[::2]),
    "wrapping": Miss(staged(8, wraps, dtype="int32", room=2), "A", [10, 0]),
}
