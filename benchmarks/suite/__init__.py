"""The parts of `run.py`. Each has `CASES`: by name, a generator of (suffix for the name, ratio, figures)."""
