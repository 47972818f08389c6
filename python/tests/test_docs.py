import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/python.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=["text", "tilelang", "triton"])
def test_an_example_of_the_manual_runs(example, tmp_path):
    # Triton reads a kernel's source from its file.
    (path := tmp_path / "example.py").write_text(example)
    scope = runpy.run_path(str(path))
    if "tilelang" in example:
        scope["tileguard"].tilelang.uninstall()
    assert "tileguard" in scope or "add" in scope
