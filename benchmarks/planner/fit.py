"""Fit the planner's estimate and its menus to the stored timings. It needs PyTorch, but no GPU.

python -m benchmarks.planner.fit
"""

import json
import statistics

from numba_softmax._plan import estimate

from .menus import choose_menus
from .networks import fit_networks
from .timings import load, losses


def store(fitted):
    """The menus come first, with a line each, since people read those."""
    menus = ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in fitted["menus"].items())
    rest = (f'"{k}": {json.dumps(v, separators=",:")}' for k, v in fitted.items() if k != "menus")
    estimate.FITTED.write_text('{"menus": {\n' + menus + "\n},\n" + ",\n".join(rest) + "}\n")


def main():
    timings = load()
    fitted = estimate.fitted() | fit_networks(timings)
    store(fitted)  # The processes that choose the menus read the new estimate from there.
    store(fitted | {"menus": choose_menus(timings)})
    estimate.fitted.cache_clear()
    print("The planner's time over the best stored time, as geometric means:")
    for name, cases in {"fitted": timings.fitted, "kept out": timings.kept_out}.items():
        for group, ratios in losses(timings.gpu, cases).items():
            print(
                f"  {len(ratios)} cases of {group}, {name}: {statistics.geometric_mean(ratios):.3f}"
            )


if __name__ == "__main__":
    main()
