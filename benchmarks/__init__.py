"""Speed, as ratios within one run. `pytest benchmarks` compares; `benchmarks.tune` tunes."""
