"""Tests that need a GPU, to be run under compute-sanitizer from the root of the repository."""
