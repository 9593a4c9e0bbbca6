"""The options of `matmul`. The class's docstring is its command's help."""

from dataclasses import KW_ONLY
from typing import Annotated, Any

from mapfold.data.read_options import FileReading
from mapfold.toolkit import Option, Options


class MatmulOptions(FileReading, Options):
    """The product of two matrices, sparse or dense.

    Example: mapfold matmul a.mtx b.mtx -o product.mtx
    """

    a: Annotated[Any, Option("Matrix Market, .npy, .npz or libsvm; in Python, also an array.", "A", is_input=True)]
    b: Annotated[Any, Option("The same.", "B", is_input=True)]
    _: KW_ONLY
    semiring: Annotated[
        str, Option("For min-plus, an entry that is not stored is infinite.", choices=("plus-times", "min-plus"))
    ] = "plus-times"
