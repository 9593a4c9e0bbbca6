"""`mapfold matmul`."""

from typing import Annotated, Any

import typer

import mapfold as mf
from mapfold.cli.options import FILE, OUTPUT, shares
from mapfold.cli.shell import produce


@shares(OUTPUT, FILE)
def matmul(
    a: Annotated[str, typer.Argument(metavar="A", help="Matrix Market, .npy, .npz or libsvm.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The same.")],
    semiring: Annotated[str, typer.Option(metavar="plus-times|min-plus", help="The sum and product.")] = "plus-times",
    **options: Any,
) -> None:
    """The product of two matrices, sparse or dense.

    Example: mapfold matmul a.mtx b.mtx -o product.mtx
    """
    produce(lambda **rest: mf.matmul(a, b, semiring=semiring, **rest), [a, b], options, matrix=True)
