"""Seeded random programs, run on every engine. `PYTHONPATH=tests python -m fuzz --count 3000` is the long run."""
