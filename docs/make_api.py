"""Writes docs/api.md from the docstrings of the public names: python docs/make_api.py"""

import inspect
import re
from pathlib import Path

import mapfold as mf
from mapfold import toolkit
from mapfold.data.read_options import DateReading, GraphReading, TableReading

PAGE = Path(__file__).with_name("api.md")
HEAD = """# The Python API

`import mapfold as mf`. This page is made from the docstrings, which `help()` also shows. A call that is *collective*
must be made by every rank, in the same order. A job's keywords are its command's options, with `_` for `-`. The options
`-o`, `--ranks`, `--stats`, `--report` and `--dry-run` belong to the command; in Python, use `.write()`, `mf.run`,
`.stats` and `.report()`. `split_bytes` and `placement` are for Python only.
"""
ESTIMATORS = [f"{kind}{task}" for kind in ("Tree", "Forest", "Boosted") for task in ("Regressor", "Classifier")]
SECTIONS = {
    "Jobs": "distances route centrality pagerank components structure communities spread similar dedupe kmeans "
    "fit_tree cross_validate wordcount backlinks matmul generate_graph generate_table",
    "Results": "Result MatrixResult SimilarPairs Clusters Model load_model",
    "Estimators": " ".join([*ESTIMATORS, "NeighborsTransformer"]),
    "Input": "read_graph Graph read_table Table local",
    "MapReduce": "read_lines read_chunks read_words read_files list_files Pairs Groups Fields "
    "count counters releases_gil",
    "Shared tables": "SharedTable launch group_tables checkpoint restore",
    "Running": "options run world command InputError InputWarning JobError",
}
#: Options that many calls share are listed once.
GROUPS = {"Options for graphs": GraphReading, "Options for tables": TableReading, "Options for dates": DateReading}
GROUPS["Common options"] = toolkit.Options


def members(owner):
    """The public methods and properties that Mapfold's classes in its ancestry define, less those of a listed base."""
    bases = [base for base in owner.__mro__ if base.__module__.startswith("mapfold.")]
    bases = [base for base in bases if base is owner or base.__name__ not in dir(mf)]
    found = {name: getattr(owner, name) for base in bases for name in vars(base) if not name.startswith("_")}
    functions = {name: value.fget if isinstance(value, property) else value for name, value in found.items()}
    return {
        name: found[name] for name, own in functions.items() if getattr(own, "__module__", "").startswith("mapfold.")
    }


def public_objects():
    """(section, name, object) for all that the page lists."""
    named = [(section, name, getattr(mf, name)) for section, names in SECTIONS.items() for name in names.split()]
    named += [("The toolkit", f"toolkit.{name}", getattr(toolkit, name)) for name in toolkit.__all__]
    for section, name, value in named:
        yield section, name, value
        if inspect.isclass(value) and name not in ESTIMATORS[2:]:
            yield from ((section, f"{name}.{own}", member) for own, member in members(value).items())


def parsed(value):
    """A docstring's prose, and its lists, such as Args, by their titles."""
    prose, *lists = re.split(r"^(Args|Attributes):\n", inspect.getdoc(value) or "", flags=re.M)
    entries = (re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", text, re.M) for text in lists[1::2])
    return prose.strip(), {title: dict(found) for title, found in zip(lists[::2], entries, strict=True)}


def parameters(value):
    """Those that a user gives. Most classes are made by Mapfold alone."""
    if isinstance(value, property) or (inspect.isclass(value) and "Args" not in parsed(value)[1]):
        return None
    return [own for own in inspect.signature(value).parameters.values() if own.name != "self"]


def table(title, entries):
    rows = (f"| `{name}` | {' '.join(text.split()).replace('|', '&#124;')} |" for name, text in entries.items())
    return "\n".join([f"| {title} | Meaning |", "|---|---|", *rows]) if entries else ""


def group_entries(title):
    """Its own options, without those of the groups below it."""
    later = list(GROUPS)[list(GROUPS).index(title) + 1 :]
    others = {name for other in later for name in GROUPS[other]._declared}
    return {name: one.help for name, one in GROUPS[title]._declared.items() if name not in others}


def entry(name, value):
    prose, lists = parsed(value)
    arguments, links = lists.get("Args", {}), []
    for title in GROUPS:
        if (shared := group_entries(title)).keys() <= arguments.keys() and name != "options":
            arguments = {own: text for own, text in arguments.items() if own not in shared}
            links.append(f"[{title.lower()}](#{title.lower().replace(' ', '-')})")
    call = name
    if (given := parameters(value)) is not None:
        shown = [own.replace(annotation=own.empty) for own in given if own.name in arguments]
        signature = re.sub(r"<object object at \w+>", "...", str(inspect.Signature(shown)))
        call += f"{signature[:-1]}, ...)" if links else signature
    parts = [f"### {name}", f"`{call}`" * (call != name), prose, table("Parameter", arguments)]
    parts += [table("Attribute", lists.get("Attributes", {})), f"It also takes the {', '.join(links)}." * bool(links)]
    return "\n\n".join(filter(None, parts))


def page():
    parts, last = [HEAD.strip()], None
    for section, name, value in public_objects():
        if section != last:
            parts.append(f"## {(last := section)}")
        parts.append(entry(name, value))
    parts += [f"## {title}\n\n{table('Keyword', group_entries(title))}" for title in GROUPS]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
