"""Judges each launch of a Triton kernel, and mends it: offsets that overflow are widened, and missing masks added."""

import triton

from ..errors import require_version

require_version("Triton", triton.__version__, ("3.6", "3.9"))

from ._check import check, settle
from ._safe import SafeFunction, dropped, safe
from ._switch import install, uninstall

__all__ = ["SafeFunction", "check", "dropped", "install", "safe", "settle", "uninstall"]
