"""`mapfold tree`."""

import os
import sys
from typing import Any

import click

import mapfold as mf
from mapfold.cli.options import Argument, DryRun, Output, Text, input_paths, with_options
from mapfold.cli.shell import command_frame, produce, public
from mapfold.results.atomic import whole_file, writing
from mapfold.trees.options import (
    CrossValidationOptions,
    ExplainOptions,
    FitOptions,
    PredictOptions,
    ScoreOptions,
    share_or_table,
)

_MODEL = Argument("model", "MODEL", "A file that `tree fit` wrote.")


def _output(metavar: str, meaning: str, *, required: bool = True) -> click.Option:
    return click.Option(["--output", "-o"], metavar=metavar, help=meaning, required=required, type=Text())


def _training_paths(options: dict[str, Any]) -> list[str]:
    given = options.pop("validation") or []
    if len(given) == 1 and isinstance(share := share_or_table(given[0]), float):
        paths, options["validation"] = input_paths(FitOptions, options), share
        return paths
    options["validation"] = given or None
    return input_paths(FitOptions, options)


@with_options(FitOptions, DryRun, own=[_output("MODEL.json", "Where to save the model.")])
def fit(output: str, **options: Any) -> None:
    with command_frame(options, _training_paths(options), [output]) as results:
        from mapfold.results.writers import output_ending

        output_ending(output, (".json",))
        results.append(model := public("fit_tree")(**options))
        model.save(output)


@with_options(CrossValidationOptions, Output)
def cv(**options: Any) -> None:
    produce(lambda **given: public("cross_validate")(**given), _training_paths(options), options)


@with_options(PredictOptions, Output, own=[_MODEL])
def predict(model: str, **options: Any) -> None:
    inputs = [model, *input_paths(PredictOptions, options)]
    produce(lambda **given: public("load_model")(model).predictions(**given), inputs, options)


@with_options(ScoreOptions, Output, own=[_MODEL])
def score(model: str, **options: Any) -> None:
    inputs = [model, *input_paths(ScoreOptions, options)]
    produce(lambda **given: public("load_model")(model).scores(**given), inputs, options)


@with_options(ExplainOptions, Output, own=[_MODEL])
def explain(model: str, **options: Any) -> None:
    inputs = [model, *input_paths(ExplainOptions, options)]
    produce(lambda **given: public("load_model")(model).explain(**given), inputs, options)


@with_options(own=[_MODEL, _output("MODEL.txt", "Where to write it.")])
def export(model: str, output: str, **options: Any) -> None:
    """The model in LightGBM's text format.

    Example: mapfold tree export model.json -o model.txt
    """
    with command_frame(options, [model], [output]):
        from mapfold.results.writers import output_ending

        output_ending(output, (".txt",))
        public("load_model")(model).export(output)


@with_options(Output, own=[_MODEL])
def importances(model: str, **options: Any) -> None:
    """Each feature's share of the gain of all splits.

    Example: mapfold tree importances model.json
    """
    produce(lambda: public("load_model")(model)._importance_table(), [model], options)


@with_options(
    own=[
        _MODEL,
        _output("TREE.svg", "A picture; or .txt.", required=False),
        click.Option(["--tree"], type=int, metavar="N", help="Which tree of a forest or of boosted trees. Default: 1."),
        click.Option(["--depth"], type=int, metavar="N", help="Levels to show. Default: all; 3 in a picture."),
    ]
)
def show(model: str, output: str | None, tree: int | None, depth: int | None, **options: Any) -> None:
    """A tree as rules, or its top levels as a picture.

    Example: mapfold tree show model.json -o tree.svg
    """
    with command_frame(options, [model], [output]):
        from mapfold.results.writers import output_ending

        is_picture = output is not None and output_ending(output, (".svg", ".txt")) == ".svg"
        loaded = public("load_model")(model)
        text = (loaded.picture if is_picture else loaded.rules)(1 if tree is None else tree, depth).encode()
        if mf.world().rank == 0 and output:
            with whole_file(os.path.expanduser(output)) as file:
                file.write(text)
        elif mf.world().rank == 0:
            with writing("standard output"):
                sys.stdout.buffer.write(text)
                sys.stdout.buffer.flush()


tree = click.Group(
    "tree",
    [fit, cv, predict, score, explain, export, importances, show],
    help="Fit, apply and explain decision trees, forests and boosted trees.\n\n"
    "Example: mapfold tree fit houses.csv --target price -o model.json",
)
