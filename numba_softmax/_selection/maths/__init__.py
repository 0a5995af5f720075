"""Filters, the draw and top-k: summarise a row once, and then look at a few places.

A row is cut into *runs* of 128 elements or a multiple of that. One read gives each run's maximum
and sum, its *summary*.

    the draw   Scan the runs' sums to find the run that holds `uniform`, and then scan that run.
    top-k      The k-th largest of some groups' maxima is a floor for the k-th largest logit. Read
               only the runs that reach it, and sort the few logits that do: the *candidates*.
    top-p      The same candidates do if they hold enough of the sum. Otherwise a histogram finds a
               narrow *band* of logits around the boundary, and those are the candidates.

All of it is written once, for a `Team` of threads that each target provides. Start at `sample.py`.
"""
