"""A package, so that `python -m tests.gpu.NAME` finds this folder before any installed `tests`."""
