import os
import tempfile

import pytest

# The compilers' caches would outlive a change to the package that keeps its version.
CACHE = tempfile.TemporaryDirectory()
os.environ["TRITON_CACHE_DIR"] = os.environ["TILELANG_CACHE_DIR"] = CACHE.name


@pytest.fixture
def installed():
    # The other tests also run where there is no TileLang.
    import tileguard.tilelang as adapter

    adapter.install()
    yield
    adapter.uninstall()
