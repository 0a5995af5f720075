"""The filters, the draw and `softmax_top_k`: read a row once, and then only a little again.

A row is cut into *runs* of 128 elements, or of a multiple of 128 if it is very long. One full read
gives each run's *summary*: its maximum, and the sum of its weights. An element's *weight* is
`exp((logit - max) / temperature)`, its probability before the division by the row's sum.

    the draw   Scan the runs' weights to find the run in which `uniform` falls, and then scan that.
    top-k      From the runs' maxima, find a *floor*: a value that at least `k` logits reach. Read
               only the runs that reach it, and sort the few logits that do: the *candidates*.
    top-p      The same candidates will do if they have enough of the weight. Otherwise a histogram
               finds a narrow *band* of logits around the threshold, and those are the candidates.
    min-p      Its threshold follows from the row's maximum alone.

A worked example
----------------

Take `sample(x, uniform=0.2, top_k=4, top_p=0.9)`. The row has 1024 logits. All are -5, but for:

    index                40     100     300     310     400     600     800    1000
    logit               2.0    -1.5     3.0     1.0    -2.0     1.5     0.5    -0.5

1. *Summarise* (`runs.py`). This is the only pass that reads the whole row. The maximum is 3, so a
   logit of -5 weighs `exp(-8)`, and 128 of them weigh 0.043.

    run                   0       1       2       3       4       5       6       7
    run's maximum       2.0    -5.0     3.0    -2.0     1.5    -5.0     0.5    -0.5
    run's weight      0.421   0.043   1.178   0.049   0.266   0.043   0.125   0.073

2. *Find a floor* (`boundary.py`). A bisection of the runs' maxima starts between -5 and 3, and
   tries their middle. Five maxima reach that, which is enough for `k = 4`, and not many too many.

    floor              -1.0

3. *Sift* (`runs.py`). The band goes from the floor up to the maximum. Only the runs that reach it
   are read, and the logits inside it become the candidates.

    runs read             0       2       4       6       7

4. *Sort* the candidates (`candidates.py`), and add up their weights in that order (`filters.py`).

    candidate's index   300      40     600     310     800    1000
    candidate's logit   3.0     2.0     1.5     1.0     0.5    -0.5
    running weight    1.000   1.368   1.591   1.726   1.808   1.839

5. *Filter* (`filters.py`). Top-k keeps the first four, which weigh 1.726. Top-p needs 0.9 of that,
   or 1.554, and the third candidate is the first to reach it. Its logit is the threshold.

    threshold           1.5

6. *Draw* (`sample.py`). Three candidates are left, and the draw takes them by rising index: 40, 300
   and 600. It looks for the first whose running weight exceeds `0.2 * 1.591`, or 0.318. The first
   weighs 0.368 and so does already. Its probability is `0.368 / 1.591`.

    drawn index          40
    its probability   0.231

With no filters, steps 2 to 5 fall away. The runs weigh 2.197 together, and 0.2 of that is 0.439.
Run 0 falls just short, so only run 1 is read again, to find where its weights make up the rest.

    unfiltered index    182

`tests/selection/test_worked_example.py` runs this folder's code on the row, and checks these
tables. The library itself would bisect so short a row, with `bisection.py`.

The files
---------

| File | What is in it |
|---|---|
| `sample.py`, `filters.py`, `top_k.py` | The operations. Start at `_sampler` in `sample.py`. |
| `boundary.py` | The search for a band that holds the threshold. |
| `runs.py`, `candidates.py`, `scans.py` | The passes over the runs, the sort, and the scans. |
| `team.py` | `Team`, the threads that run all this. The GPU and the CPU each provide one. |
| `arrays.py` | The arrays that a team shares. |
| `bisection.py` | The other way to a threshold, for short rows. |
| `floats.py` | Neighbouring floats, and the pivots of a bisection. |
"""
