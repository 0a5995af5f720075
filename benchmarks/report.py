"""The stored results, and the manual's tables and chart, which are made from them.

python -m benchmarks.report
"""

import json
import re
import statistics
from pathlib import Path

RESULTS = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
CHART = PAGE.with_name("lengths.png")
# In the page, a table's name stands in a comment above it.
TABLE = re.compile(r"(?m)^<!-- results: (.+) -->\n(?:\|.*\n)*")


def stored():
    return json.loads(RESULTS.read_text())


def store(tables):
    """Replace the stored lines that have the same names, and add the others."""
    results = stored()
    if "sweep" in tables:  # Its summary must not take in the cases of another seed.
        results.pop("sweep", None)
    for name, lines in tables.items():
        by_name = {
            next(iter(line["cells"].values())): line for line in results.get(name, []) + lines
        }
        results[name] = list(by_name.values())
    parts = (
        f"{json.dumps(name)}: [\n" + ",\n".join(json.dumps(line) for line in lines) + "\n]"
        for name, lines in results.items()
    )
    RESULTS.write_text("{\n" + ",\n".join(parts) + "\n}\n")


def markdown(name, lines):
    rows = sweep_summary(lines) if name == "sweep" else [line["cells"] for line in lines]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    table = [[cell(row.get(column)) for column in columns] for row in rows]
    is_numeric = [
        all(re.match(r"([\d.]+(e-\d+)?)?$", row[k]) for row in table) for k in range(len(columns))
    ]
    rule = "|" + "|".join("--:" if each else "---" for each in is_numeric) + "|"
    heading, *body = (f"| {' | '.join(row)} |" for row in (columns, *table))
    return "\n".join([heading, rule, *body])


def cell(value):
    """A float gets three digits, but at most two decimals."""
    if not isinstance(value, float):
        return "" if value is None else str(value)
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def sweep_summary(lines):
    groups = {}
    for line in lines:
        cells = line["cells"]
        groups.setdefault(cells["Shapes"], []).append((cells["Efficiency"], cells["Case"]))
    everything = [each for group in groups.values() for each in group]
    return [
        {
            "Shapes": name,
            "Cases": len(group),
            "Efficiency (geometric mean)": statistics.geometric_mean(
                efficiency for efficiency, _ in group
            ),
            "Worst efficiency": min(group)[0],
            "Worst case": min(group)[1],
        }
        for name, group in [*sorted(groups.items()), ("all", everything)]
    ]


def headline(lines):
    """Return the geometric means of the best peer's time over ours, and of PyTorch's."""
    plain = [
        line["cells"]
        for line in lines
        if re.fullmatch(r"\w+ [\dx]+( axis \d)?", line["cells"]["Case"])
    ]
    columns = ("Best peer's time / ours", "PyTorch's time / ours")
    return [statistics.geometric_mean(cells[column] for cells in plain) for column in columns]


def page(results):
    """Return the manual's page with each of its tables printed afresh."""

    def table(match):
        return f"<!-- results: {match[1]} -->\n{markdown(match[1], results[match[1]])}\n"

    return TABLE.sub(table, PAGE.read_text())


def mixed_hardware(results):
    """Yield a note on each table whose lines are from several machines, as after a partial run."""
    for name, lines in results.items():
        if len(machines := sorted({line["hardware"] for line in lines})) > 1:
            yield f"The table {name!r} mixes lines from: {'; '.join(machines)}"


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
        cases = [each for each in records if each["dtype"] == dtype]
        for name, colour in colours.items():
            timed = [
                (each["length"], each["microseconds"])
                for each in cases
                if name in each["microseconds"]
            ]
            if not timed:  # The peer was not installed, so the legend must not name it.
                continue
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
    figure.suptitle(f"Softmax of 256 MiB on an {records[0]['hardware']}")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
    )
    figure.savefig(path, dpi=130)


if __name__ == "__main__":
    results = stored()
    PAGE.write_text(page(results))
    chart(results["lengths"], CHART)
    for note in mixed_hardware(results):
        print(note)
    print(
        "{:.2f} times the best peer, {:.2f} times PyTorch".format(*headline(results["device time"]))
    )
