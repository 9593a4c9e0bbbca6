"""`mapfold tree`."""

import os
import sys
from typing import Annotated, Any

import typer

import mapfold as mf
from mapfold.cli.options import DATES, DRY_RUN, OUTPUT, TABLE, group, shares
from mapfold.cli.shell import command, produce
from mapfold.formats.atomic import whole_file, writing

app = typer.Typer(
    help="Fit, apply and explain decision trees, forests and boosted trees.\n\n"
    "Example: mapfold tree fit houses.csv --target price -o model.json",
    no_args_is_help=True,
)

TablePath = Annotated[list[str], typer.Argument(metavar="TABLE", help="A file, a folder, a glob, or - for a pipe.")]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A file that `tree fit` wrote.")]

_COLUMNS = group(
    "Columns",
    ("task", str, "--task", "regression|classification", "For a target of 3 to 20 whole numbers."),
    ("ignore", list[str], "--ignore", "COLUMN", "Leave out; may be repeated."),
    ("categorical", list[str], "--categorical", "COLUMN", "Treat as categories; may be repeated."),
    ("weight", str, "--weight", "COLUMN", "How much each row counts."),
)
_MODEL = group(
    "The model",
    ("kind", str, "--kind", "tree|forest|boosted", "Default: tree."),
    ("max_depth", int, "--max-depth", "N", "The most splits above a leaf. Default: 20; 6 if boosted."),
    ("min_leaf", int, "--min-leaf", "N", "The fewest rows in a leaf. Default: 20."),
    ("min_gain", float, "--min-gain", "G", "The least fall in mean error that a split needs. Default: 0."),
    ("bins", int, "--bins", "N", "The most bins for a column. Default: 255."),
    ("trees", int, "--trees", "N", "Of a forest, or rounds of boosting. Default: 100."),
    ("max_features", float, "--max-features", "SHARE", "Of the columns, to try at each node."),
    ("learning_rate", float, "--learning-rate", "R", "For boosting. Default: 0.1."),
    ("validation", list[str], "--validation", "TABLE", "Stop boosting when the loss on these rows no longer falls."),
    ("patience", int, "--patience", "N", "Rounds to wait for that. Default: 10."),
)


@app.command()
@shares(_COLUMNS, _MODEL, TABLE, DATES, DRY_RUN)
def fit(
    table: TablePath,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="What to predict: a name, or a position from 1.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="MODEL.json", help="Where to save the model.")],
    **options: Any,
) -> None:
    """Fit a model to a table's numbers, categories and dates.

    Example: mapfold tree fit houses.csv --target price --kind boosted -o model.json
    """
    with command(options, [*table, *(options["validation"] or ())], [output]) as results:
        from mapfold.formats.writers import output_ending

        output_ending(output, (".json",))
        results.append(model := mf.fit_tree(table, target, **{k: v for k, v in options.items() if v is not None}))
        model.save(output)


@app.command()
@shares(OUTPUT, TABLE, DATES)
def predict(
    model: ModelPath,
    table: TablePath,
    id: Annotated[str | None, typer.Option(metavar="COLUMN", help="A column to copy beside each prediction.")] = None,
    **options: Any,
) -> None:
    """A prediction for each row, in the table's order, with the probability of each class.

    Example: mapfold tree predict model.json houses.csv --id address -o prices.csv
    """
    produce(lambda **rest: mf.load_model(model).predictions(table, id=id, **rest), [model, *table], options)


@app.command()
@shares(OUTPUT, TABLE, DATES)
def score(
    model: ModelPath,
    table: TablePath,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="Default: the model's own target.")] = None,
    **options: Any,
) -> None:
    """How well the model predicts a table's target: rmse, mae and r2, or accuracy and log_loss.

    Example: mapfold tree score model.json held-out.csv
    """
    produce(lambda **rest: mf.load_model(model).scores(table, target, **rest), [model, *table], options)


@app.command()
@shares(OUTPUT)
def importances(model: ModelPath, **options: Any) -> None:
    """Each feature's share of the gain of all splits.

    Example: mapfold tree importances model.json
    """
    produce(lambda: mf.load_model(model).importance_table(), [model], options)


@app.command()
@shares()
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
    with command(options, [model], [output]):
        from mapfold.formats.writers import output_ending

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
