"""Runs the CUDA of a scalar kernel on the host, to see what TileLang's later passes have left of the guards."""

import subprocess
import tempfile
from pathlib import Path

THREADS = 128
C_TYPES = {f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)}
PRELUDE = """
#include <cstdint>
#include <cstdio>
using uchar = uint8_t; using ushort = uint16_t; using uint = uint32_t;
template <class A, class B> auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a < b ? b : a; }
struct { int x; } threadIdx;
template <class T> struct Watched {
  const char* name; long long size; T values[128];
  template <class I> T& operator[](I at) {
    std::printf("%s %d %lld %d\\n", name, threadIdx.x, (long long)at, (long long)at >= 0 && (long long)at < size);
    return values[at & 127];
  }
};
"""


def accesses(function, source, contents, flags=("-fwrapv",)):
    """Each is a buffer, a thread, a flat index and whether that is inside. `contents` has up to 128 values a buffer."""
    buffers = ""
    for buffer in function.buffer_map.values():
        kind, size = C_TYPES[str(buffer.dtype)], " * ".join(f"{it}ll" for it in buffer.shape)
        values = ", ".join(f"({kind}){it % 2**64}ull" for it in contents.get(buffer.name, []))
        buffers += f'Watched<{kind}> {buffer.name}{{"{buffer.name}", {size}, {{{values}}}}};\n'
    body = source[source.rindex("__global__") :].split("\n", 1)[1]
    main = f"int main() {{ for (; threadIdx.x < {THREADS}; threadIdx.x++) kernel(); }}"
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "kernel")
        text = f"{PRELUDE}{buffers}void kernel() {{\n{body}\n{main}"
        subprocess.run(["g++", "-w", *flags, "-x", "c++", "-", "-o", program], input=text, text=True, check=True)
        lines = subprocess.check_output([program], text=True).splitlines()
    return [(name, int(thread), int(at), inside == "1") for name, thread, at, inside in map(str.split, lines)]
