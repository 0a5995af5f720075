"""The timings that the planner is fitted to. `measure` takes them, and `fit` fits it."""
