"""`mapfold tree`."""

from typing import Annotated, Any

import typer

import mapfold as mf
from mapfold.cli.options import DRY_RUN, OUTPUT, TABLE, shares
from mapfold.cli.shell import command, produce

app = typer.Typer(help="Fit, apply and score a decision tree.", no_args_is_help=True)

TablePath = Annotated[list[str], typer.Argument(metavar="TABLE", help="A file, a folder or a glob.")]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A file that `tree fit` wrote.")]


@app.command()
@shares(TABLE, DRY_RUN)
def fit(
    table: TablePath,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="What to predict: a name, or a position from 1.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="MODEL.json", help="Where to save the model.")],
    task: Annotated[str | None, typer.Option(metavar="regression", help="For a target with few values.")] = None,
    max_depth: Annotated[int, typer.Option(metavar="N", help="The most splits above a leaf.")] = 20,
    min_leaf: Annotated[int, typer.Option(metavar="N", help="The fewest rows in a leaf.")] = 20,
    min_gain: Annotated[
        float, typer.Option(metavar="G", help="The least fall in mean squared error a split needs.")
    ] = 0,
    bins: Annotated[int, typer.Option(metavar="N", help="The most bins for a column.")] = 255,
    ignore: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Leave out; may be repeated.")] = None,
    **options: Any,
) -> None:
    """Fit a regression tree to a table's numeric columns.

    Example: mapfold tree fit houses.csv --target price -o model.json
    """
    with command(options, table, [output]):
        from mapfold.formats.writers import output_ending

        output_ending(output, (".json",))
        options |= {"max_depth": max_depth, "min_leaf": min_leaf, "min_gain": min_gain, "bins": bins}
        mf.fit_tree(table, target, task=task, ignore=ignore, **options).save(output)


@app.command()
@shares(OUTPUT, TABLE)
def predict(
    model: ModelPath,
    table: TablePath,
    id: Annotated[str | None, typer.Option(metavar="COLUMN", help="A column to copy beside each prediction.")] = None,
    **options: Any,
) -> None:
    """A prediction for each row, in the table's order.

    Example: mapfold tree predict model.json houses.csv --id address -o prices.csv
    """
    produce(lambda **rest: mf.load_model(model).predictions(table, id=id, **rest), [model, *table], options)


@app.command()
@shares(OUTPUT, TABLE)
def score(
    model: ModelPath,
    table: TablePath,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="Default: the model's own target.")] = None,
    **options: Any,
) -> None:
    """How well the model predicts a table's target: rmse, mae and r2.

    Example: mapfold tree score model.json held-out.csv
    """
    produce(lambda **rest: mf.load_model(model).scores(table, target, **rest), [model, *table], options)
