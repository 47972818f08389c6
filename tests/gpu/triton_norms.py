"""Runs two norms that lack a row mask under `@safe`, and compares them with PyTorch's.

PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer python -m tests.gpu.triton_norms [--raw rms_norm]
"""

import argparse

from benches.triton_adapter import NORMS, norm, normal
from tileguard.triton import safe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--raw", choices=NORMS, help="run this norm as written, which the sanitizer catches")
    raw = parser.parse_args().raw
    for name in [raw] if raw else NORMS:
        # `norm` raises if the result is wrong.
        norm(name, (lambda kernel: kernel) if raw else safe, False, normal(1000, 240), normal(240), normal(1000, 240))
        print(name, "is right")


if __name__ == "__main__":
    main()
