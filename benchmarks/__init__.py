"""Speed, as ratios within one run. `pytest benchmarks` compares; `python -m benchmarks.tune` tunes."""
