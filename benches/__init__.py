"""The benchmarks. Run each from the root of the repository, as in `python -m benches.gpu --help`."""
