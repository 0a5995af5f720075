"""The table of ratios and the chart. `python -m benchmarks.report` redraws saved results."""

import json
import statistics
from pathlib import Path

RESULTS = Path(__file__).with_name("results.json")
CHART = Path(__file__).parent.parent / "docs" / "lengths.png"


def record(case, device, kernel, seconds):
    microseconds = {name: round(value * 1e6, 2) for name, value in seconds.items()}
    facts = {**case._asdict(), "name": str(case), "device": device, "kernel": kernel}
    return {**facts, "microseconds": microseconds}


def saved(group=None):
    """Return the stored records of one group, or all of them."""
    records = json.loads(RESULTS.read_text())["cases"]
    return [each for each in records if group in (None, each["group"])]


def peer_times(record):
    return {
        name: time
        for name, time in record["microseconds"].items()
        if name not in ("ours", "ceiling")
    }


def table(records):
    """Return a Markdown table of the cases, and a line that sums up those with a target."""
    lines = [
        "| Case | Kernel | Ceiling µs | Ours µs | Efficiency | Target "
        "| Best peer | Its time / ours | torch / ours |",
        "|---|---|--:|--:|--:|--:|---|--:|--:|",
    ]
    leads = []
    for each in records:
        times, peers, target = each["microseconds"], peer_times(each), each["target"]
        ours, best = times["ours"], min(peers, key=peers.get)
        efficiency = times["ceiling"] / ours
        cells = [
            each["name"],
            each["kernel"],
            f"{times['ceiling']:.1f}",
            f"{ours:.1f}",
            f"{efficiency:.2f}",
        ]
        cells += [f"{target:.2f}" + " missed" * (efficiency < target) if target else ""]
        cells += [
            best,
            f"{peers[best] / ours:.2f}",
            f"{peers['torch'] / ours:.2f}" if "torch" in peers else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
        if target and each["operation"] == "softmax" and not each["options"]:
            leads.append((peers[best] / ours, peers["torch"] / ours))
    if leads:
        over_best, over_torch = zip(*leads, strict=True)
        lines += [
            "",
            f"Geometric mean over {len(leads)} softmax cases: "
            f"{statistics.geometric_mean(over_best):.2f} "
            f"times as fast as each case's best peer (least: {min(over_best):.2f}), and "
            f"{statistics.geometric_mean(over_torch):.2f} times as fast as `torch.softmax`.",
        ]
    return "\n".join(lines)


def host_table(records):
    """Return a Markdown table of the cases on NumPy arrays."""
    ratios = [("SciPy", "cpu"), ("torch", "cpu"), ("round trip", "cuda")]
    lines = [
        "| Case | `cpu` ms | `cuda` ms | SciPy / `cpu` | PyTorch / `cpu` "
        "| PyTorch's round trip / `cuda` | Target for SciPy / `cpu` | KiB beyond the result |",
        "|---" + "|--:" * 7 + "|",
    ]
    for each in records:
        times, target = each["microseconds"], each["target"]
        cells = [f"{times[name] / 1e3:.3g}" if name in times else "" for name in ("cpu", "cuda")]
        cells += [f"{times[a] / times[b]:.2f}" if a in times else "" for a, b in ratios]
        cells += [
            f"{target}" + " missed" * (times["SciPy"] < target * times["cpu"]) if target else ""
        ]
        lines.append(
            f"| {' | '.join([each['name'], *cells])} | {each['bytes beyond'] / 1024:.0f} |"
        )
    return "\n".join(lines)


def ladder_table(records):
    (ladder,) = records
    times = {**ladder["variants"], "the tuned kernel": ladder["microseconds"]["ours"]}
    lines = ["| Step | µs | Gain | Efficiency |", "|---|--:|--:|--:|"]
    for name, time in times.items():
        gain, efficiency = times["thread_per_row"] / time, ladder["microseconds"]["ceiling"] / time
        lines.append(f"| {name} | {time:.1f} | {gain:.1f} | {efficiency:.2f} |")
    return "\n".join(lines)


def tables(records):
    """Return the table of each kind of case among the records, under its hardware."""
    kinds, special = {}, {"host": host_table, "ladder": ladder_table}
    for each in records:
        kinds.setdefault(special.get(each["group"], table), []).append(each)
    return "\n\n".join(f"{some[0]['device']}\n\n{draw(some)}" for draw, some in kinds.items())


def chart(records, path):
    import matplotlib.pyplot as plt

    labels = {"ours": "numba_softmax", "torch": "torch.softmax", "compile": "torch.compile"}
    colours = {
        "ours": "#d1342f",
        "torch": "#3b6ea5",
        "compile": "#4c9a61",
        "cuDNN": "#8a6bb1",
        "Liger": "#c9962b",
    }
    figure, panels = plt.subplots(1, 2, figsize=(11, 4), sharey=True, layout="constrained")
    for panel, dtype in zip(panels, ("float32", "bfloat16"), strict=True):
        cases = [each for each in records if each["group"] == "lengths" and each["dtype"] == dtype]
        for name, colour in colours.items():
            timed = [
                (each["shape"][-1], each["microseconds"])
                for each in cases
                if name in each["microseconds"]
            ]
            lengths, speeds = (
                [length for length, _ in timed],
                [t["ceiling"] / t[name] for _, t in timed],
            )
            width, layer = (2.4, 3) if name == "ours" else (1.1, 2)
            panel.plot(
                lengths,
                speeds,
                color=colour,
                linewidth=width,
                zorder=layer,
                label=labels.get(name, name),
            )
        panel.axhline(1, color="grey", linewidth=0.8, linestyle="--")
        panel.set_xscale("log", base=2)
        panel.set_xticks(
            [2**n for n in (1, 4, 7, 10, 13, 16, 20)], ["2", "16", "128", "1K", "8K", "64K", "1M"]
        )
        panel.set(
            title=dtype, xlabel="row length (powers of two, and odd lengths between)", ylim=(0, 1.1)
        )
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("speed, as a share of a plain copy's")
    figure.suptitle(f"Softmax of 256 MiB on an {records[0]['device']}")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
    )
    figure.savefig(path, dpi=130)


if __name__ == "__main__":
    print(tables([each for each in saved() if each["group"] != "lengths"]))
    chart(saved(), CHART)
