"""`mapfold tree`."""

import os
import sys
from typing import Annotated, Any

import typer

import mapfold as mf
from mapfold.cli.options import DryRun, Output, input_paths, with_options
from mapfold.cli.shell import command_frame, produce
from mapfold.results.atomic import whole_file, writing
from mapfold.trees.options import (
    CrossValidationOptions,
    ExplainOptions,
    FitOptions,
    PredictOptions,
    ScoreOptions,
    share_or_table,
)

app = typer.Typer(
    name="tree",
    help="Fit, apply and explain decision trees, forests and boosted trees.\n\n"
    "Example: mapfold tree fit houses.csv --target price -o model.json",
    no_args_is_help=True,
)

ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A file that `tree fit` wrote.")]


def _training_paths(options: dict[str, Any]) -> list[str]:
    given = options.pop("validation") or []
    if len(given) == 1 and isinstance(share := share_or_table(given[0]), float):
        paths, options["validation"] = input_paths(FitOptions, options), share
        return paths
    options["validation"] = given or None
    return input_paths(FitOptions, options)


@app.command()
@with_options(FitOptions, DryRun)
def fit(
    output: Annotated[str, typer.Option("--output", "-o", metavar="MODEL.json", help="Where to save the model.")],
    **options: Any,
) -> None:
    with command_frame(options, _training_paths(options), [output]) as results:
        from mapfold.results.writers import output_ending

        output_ending(output, (".json",))
        results.append(model := mf.fit_tree(**options))
        model.save(output)


@app.command()
@with_options(CrossValidationOptions, Output)
def cv(**options: Any) -> None:
    produce(lambda **given: mf.cross_validate(**given), _training_paths(options), options)


@app.command()
@with_options(PredictOptions, Output)
def predict(model: ModelPath, **options: Any) -> None:
    inputs = [model, *input_paths(PredictOptions, options)]
    produce(lambda **given: mf.load_model(model).predictions(**given), inputs, options)


@app.command()
@with_options(ScoreOptions, Output)
def score(model: ModelPath, **options: Any) -> None:
    inputs = [model, *input_paths(ScoreOptions, options)]
    produce(lambda **given: mf.load_model(model).scores(**given), inputs, options)


@app.command()
@with_options(ExplainOptions, Output)
def explain(model: ModelPath, **options: Any) -> None:
    inputs = [model, *input_paths(ExplainOptions, options)]
    produce(lambda **given: mf.load_model(model).explain(**given), inputs, options)


@app.command()
@with_options()
def export(
    model: ModelPath,
    output: Annotated[str, typer.Option("--output", "-o", metavar="MODEL.txt", help="Where to write it.")],
    **options: Any,
) -> None:
    """The model in LightGBM's text format.

    Example: mapfold tree export model.json -o model.txt
    """
    with command_frame(options, [model], [output]):
        from mapfold.results.writers import output_ending

        output_ending(output, (".txt",))
        mf.load_model(model).export(output)


@app.command()
@with_options(Output)
def importances(model: ModelPath, **options: Any) -> None:
    """Each feature's share of the gain of all splits.

    Example: mapfold tree importances model.json
    """
    produce(lambda: mf.load_model(model)._importance_table(), [model], options)


@app.command()
@with_options()
def show(
    model: ModelPath,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="TREE.svg", help="A picture; or .txt.")
    ] = None,
    tree: Annotated[int, typer.Option(metavar="N", help="Which tree of a forest or of boosted trees, from 1.")] = 1,
    depth: Annotated[
        int | None, typer.Option(metavar="N", help="Levels to show. Default: all; 3 in a picture.")
    ] = None,
    **options: Any,
) -> None:
    """A tree as rules, or its top levels as a picture.

    Example: mapfold tree show model.json -o tree.svg
    """
    with command_frame(options, [model], [output]):
        from mapfold.results.writers import output_ending

        is_picture = output is not None and output_ending(output, (".svg", ".txt")) == ".svg"
        loaded = mf.load_model(model)
        text = (loaded.picture if is_picture else loaded.rules)(tree, depth).encode()
        if mf.world().rank == 0 and output:
            with whole_file(os.path.expanduser(output)) as file:
                file.write(text)
        elif mf.world().rank == 0:
            with writing("standard output"):
                sys.stdout.buffer.write(text)
                sys.stdout.buffer.flush()
