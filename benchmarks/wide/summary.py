"""The table and the chart that open the performance page."""

from benchmarks.harness import row, table

#: Each column's interface, and its size by its place among the three.
_COLUMNS = {
    "Command, tiny file": ("Command", 0),
    "Command, large file": ("Command", 2),
    "In memory, tiny": ("Memory", 0),
    "In memory, medium": ("Memory", 1),
    "In memory, large": ("Memory", 2),
}
_DRAWN = {"Command, tiny file": "o", "Command, large file": "s", "In memory, large": "^"}


def two_digits(number):
    return f"{float(f'{number:.2g}'):g}"


def _rows(found):
    """Each job, with its races by column."""
    for title in dict.fromkeys(title for title, interface in found if interface == "Command"):
        chosen = ((name, found.get((title, interface)), size) for name, (interface, size) in _COLUMNS.items())
        yield title, {name: races[size] for name, races, size in chosen if races}


def show(found):
    table("Job", "The fastest peer", *_COLUMNS)
    for title, races in _rows(found):
        cells = (f"{two_digits(races[name].ratio)}x" if name in races else "-" for name in _COLUMNS)
        row(title, ", ".join(dict.fromkeys(race.peer for race in races.values())), *cells)


def draw(found, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = sorted(_rows(found), key=lambda entry: entry[1]["Command, large file"].ratio)
    figure = Figure((8, 8), layout="constrained")
    axes = figure.subplots()
    for name, marker in _DRAWN.items():
        points = [(races[name].ratio, place) for place, (_, races) in enumerate(rows) if name in races]
        axes.scatter(*zip(*points, strict=True), marker=marker, label=name, zorder=2)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.1, 0.2, 0.5, 1, 2, 5, 10, 20], [f"{tick:g}x" for tick in ticks])
    axes.set_yticks(range(len(rows)), [title.replace("`", "") for title, _ in rows])
    axes.set_xlabel("Speed beside the fastest peer, on one core. Right of the line, Mapfold is faster.")
    axes.axvline(1, color="black", linewidth=1)
    axes.grid(axis="y", color="0.9")
    figure.legend(loc="outside upper center", ncols=len(_DRAWN), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "mapfold"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
