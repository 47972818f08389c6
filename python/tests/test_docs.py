import re
import runpy
from pathlib import Path

import pytest

PAGES = "".join((Path(__file__).parents[2] / "docs" / page).read_text() for page in ("python.md", "triton.md"))
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGES, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=["text", "tilelang", "triton"])
def test_an_example_of_the_manual_runs(example, tmp_path):
    # Triton reads a kernel's source from its file.
    (path := tmp_path / "example.py").write_text(example)
    scope = runpy.run_path(str(path))
    if "tilelang" in example:
        scope["tileguard"].tilelang.uninstall()
    assert "tileguard" in scope or "add" in scope
