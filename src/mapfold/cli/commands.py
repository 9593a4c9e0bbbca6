"""The list of commands. Each is built when it is asked for, so that a job does not wait for the others' options."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import click

from mapfold.cli.options import CONTEXT
from mapfold.cli.shell import job_command
from mapfold.version import __version__

Maker = Callable[[], click.Command]


class _Commands(click.Group):
    def __init__(self, makers: dict[str, Maker], **settings: Any) -> None:
        super().__init__(**settings)
        self._makers = makers

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._makers)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self._makers:
            return self._makers[cmd_name]()
        self.commands = {name: make() for name, make in self._makers.items()}  # Click suggests the nearest of these
        return None


def _job(package: str, options: str, name: str, **settings: Any) -> Maker:
    return lambda: job_command(getattr(import_module(f"mapfold.{package}.options"), options), name, **settings)


def _in_module(name: str) -> Maker:
    return lambda: getattr(import_module(f"mapfold.cli.{name}"), name)


def _take_ends(options: dict[str, Any]) -> None:
    """A graph may be any number of files, so the parser cannot tell where they end."""
    if options["pairs"] is None and len(options["graph"]) > 2:
        *options["graph"], options["source"], options["target"] = options["graph"]


def _install_completion(context: click.Context, _: click.Parameter, is_wanted: bool) -> None:
    if is_wanted:
        from mapfold.cli.completion import install

        print(f"{install(context.command)} has the completion now; start a new shell to use it")
        context.exit()


_generate = _Commands(
    {
        "graph": _job("synthetic", "GenerateGraphOptions", "generate_graph"),
        "table": _job("synthetic", "GenerateTableOptions", "generate_table"),
    },
    help="Make a graph or a table to try things on.\n\n"
    "Example: mapfold generate graph --nodes 1024 --edges 10240 -o graph.csv",
)

mapfold = _Commands(
    {
        "distances": _job("graphs", "DistancesOptions", "distances", matrix=True, names=True),
        "route": _job("graphs", "RouteOptions", "route", amend=_take_ends),
        "centrality": _job("graphs", "CentralityOptions", "centrality"),
        "pagerank": _job("graphs", "PageRankOptions", "pagerank"),
        "components": _job("graphs", "ComponentsOptions", "components"),
        "structure": _job("graphs", "StructureOptions", "structure"),
        "communities": _job("graphs", "CommunitiesOptions", "communities"),
        "spread": _job("graphs", "SpreadOptions", "spread"),
        "similar": _job("similarity", "SimilarOptions", "similar"),
        "dedupe": _job("similarity", "DedupeOptions", "dedupe"),
        "kmeans": _job("similarity", "KMeansOptions", "kmeans"),
        "tree": _in_module("tree"),
        "wordcount": _job("text", "WordCountOptions", "wordcount"),
        "backlinks": _job("text", "BacklinksOptions", "backlinks"),
        "matmul": _job("algebra", "MatmulOptions", "matmul", matrix=True),
        "generate": lambda: _generate,
        "run": _in_module("run"),
        "compile": _in_module("compile"),
        "doctor": _in_module("doctor"),
    },
    help="MapReduce on MPI, and fast jobs built on it. One process by default; many with --ranks, mpiexec or srun.\n\n"
    "Example: mapfold distances roads.gr --ranks 4 -o distances.npy",
    context_settings=CONTEXT,
    params=[
        click.Option(
            ["--install-completion"],
            is_flag=True,
            expose_value=False,
            callback=_install_completion,
            help="Teach your shell the commands and options.",
        )
    ],
)
click.version_option(__version__, message="mapfold %(version)s", help="Print the version.")(mapfold)
