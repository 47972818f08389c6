"""Runs compiled TileLang kernels, and checks the results of those that TileLang's own pass gets wrong.

python -m benches.tilelang_adapter build FOLDER    # needs nvcc and no GPU
PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer python -m tests.gpu.tilelang_kernels FOLDER
"""

import argparse
import json
from pathlib import Path

from benches.tilelang_adapter import prepare


def is_right(path: Path) -> bool:
    """A kernel with no known result is judged by the sanitizer alone."""
    run, tensors = prepare(path)
    run()
    wanted, found = json.loads(path.read_text()).get("wanted"), list(tensors.values())[-1].cpu()
    verdict = "ran" if wanted is None else "is right" if found.tolist() == wanted else "is WRONG"
    print(path.stem, verdict, flush=True)
    return verdict != "is WRONG"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--version", choices=["tileguard", "tilelang"], default="tileguard", help="whose pass")
    parser.add_argument("--only", default="*", help="a pattern of names")
    options = parser.parse_args()
    paths = sorted((options.folder / options.version).glob(f"{options.only}.json"))
    if not paths:
        parser.error(f"no kernel in {options.folder / options.version} matches `{options.only}`")
    if wrong := [path.stem for path in paths if not is_right(path)]:
        raise SystemExit(f"wrong results: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
