import os
import tempfile

# The compilers' caches would outlive a change to the package that keeps its version.
CACHE = tempfile.TemporaryDirectory()
os.environ["TRITON_CACHE_DIR"] = os.environ["TILELANG_CACHE_DIR"] = CACHE.name
