"""The ways to take the outcome of `Pairs`: as objects, as a table, or in files."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, overload

import pyarrow as pa

from mapfold.data.frames import spread_table
from mapfold.data.table import TableData, TableSource
from mapfold.mapreduce.columns.batch import Record, Stream
from mapfold.mapreduce.columns.naming import Naming
from mapfold.mapreduce.export import as_pieces, as_table, common_schema, conformed, save_parts
from mapfold.mapreduce.gathering import gathered
from mapfold.mapreduce.plan import Plan
from mapfold.mapreduce.ranges import in_key_order
from mapfold.results.atomic import TABLE_ENDINGS, check_writable
from mapfold.results.parts import folder_of_parts
from mapfold.results.result import Result, answer
from mapfold.results.writers import output_ending
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.comm.world import World
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import Job, check_ranks, collective

if TYPE_CHECKING:
    import pandas

Names = Sequence[str] | None
Path = str | os.PathLike[str]


class Outputs(TableSource):
    _naming: Naming
    _ranks: World

    @property
    @abstractmethod
    def _plan(self) -> Plan[Stream]: ...

    def _ordered(self, sort: bool) -> Plan[Stream]:
        """Collective."""
        return in_key_order(self._plan) if sort and not self._plan.is_sorted else self._plan

    def broadcast(self) -> dict[Any, Any]:
        """A dict of the pairs on every rank, for mappers to look things up in. Keys must not repeat. Collective."""
        with self._collective("broadcast"):
            pairs = self.collect()
            if len(table := dict(pairs)) < len(pairs):
                key = next(first for (first, _), (second, _) in pairwise(pairs) if first == second)
                raise InputError(f"broadcast found the key {key!r} more than once; fold or collate the pairs first")
            return table

    @overload
    def collect(self, root: None = None, *, sort: bool = ...) -> list[Record]: ...
    @overload
    def collect(self, root: int, *, sort: bool = ...) -> list[Record] | None: ...
    def collect(self, root: int | None = None, *, sort: bool = True) -> list[Record] | None:
        """A list of the pairs. Collective.

        Args:
            root: The one rank that gets it, where the others get None. By default, every rank gets it.
            sort: Whether to sort by key, unless the `sort` step has put the pairs in order.
        """
        with self._collective(f"collect(root={root})"):
            batches = answer(gathered(self._plan, root, sort, own=True), root) or []
            if root not in (None, world().rank):
                return None
            return list(Stream(batches=batches).records())

    @overload
    def to_arrow(self, root: None = None, *, columns: Names = ..., sort: bool = ...) -> pa.Table: ...
    @overload
    def to_arrow(self, root: int, *, columns: Names = ..., sort: bool = ...) -> pa.Table | None: ...
    def to_arrow(self, root: int | None = None, *, columns: Names = None, sort: bool = True) -> pa.Table | None:
        """A table of the pairs. Collective.

        Args:
            root: The one rank that gets it, where the others get None. By default, every rank gets it.
            columns: Names for the columns.
            sort: Whether to sort by key, unless the `sort` step has put the pairs in order.
        """
        with self._collective("to_arrow"):
            batches, naming = gathered(self._plan, root, sort), self._naming.shown()
            if not self._plan.is_sorted and not sort:
                batches = [batch.compacted() for batch in batches]  # or the table would change with its source
            tables = [as_table(batch, naming) for batch in batches]
            schema = common_schema([table.schema for table in tables], naming, columns)
            return answer(pa.concat_tables([conformed(own, schema) for own in tables] or [schema.empty_table()]), root)

    @overload
    def to_pandas(self, root: None = None, *, columns: Names = ..., sort: bool = ...) -> "pandas.DataFrame": ...
    @overload
    def to_pandas(self, root: int, *, columns: Names = ..., sort: bool = ...) -> "pandas.DataFrame | None": ...
    def to_pandas(
        self, root: int | None = None, *, columns: Names = None, sort: bool = True
    ) -> "pandas.DataFrame | None":
        """A data frame of the pairs. Collective.

        Args:
            root: The one rank that gets it, where the others get None. By default, every rank gets it.
            columns: Names for the columns.
            sort: Whether to sort by key, unless the `sort` step has put the pairs in order.
        """
        table = self.to_arrow(root, columns=columns, sort=sort)
        return None if table is None else table.to_pandas()

    def write(self, path: Path, *, columns: Names = None, sort: bool = True, verbatim: bool = False) -> None:
        """Stream to one file, whose ending gives the format and which appears whole or not at all. Collective.

        Args:
            path: The file to write.
            columns: Names for the columns.
            sort: Whether to sort by key, unless the `sort` step has put the pairs in order.
            verbatim: Leave text that a spreadsheet would run as a formula unchanged.
        """
        check_ranks(self._ranks, "a Pairs")
        with Job().running("write"):
            name = os.path.expanduser(os.fspath(path))
            output_ending(name, TABLE_ENDINGS)
            world().on_root(lambda: check_writable(name))
            self.to_result(columns=columns, sort=sort).write(path, verbatim=verbatim)

    def write_parts(
        self,
        folder: Path,
        format: str = "parquet",
        *,
        columns: Names = None,
        sort: bool = False,
        verbatim: bool = False,
    ) -> None:
        """A folder with a file for each split, which replaces an earlier one whole. All ranks write. Collective.

        Args:
            folder: The folder to write.
            format: The ending of its files, such as "csv".
            columns: Names for the columns.
            sort: Whether to sort by key, unless the `sort` step has put the pairs in order.
            verbatim: Leave text that a spreadsheet would run as a formula unchanged.
        """
        name = os.path.expanduser(os.fspath(folder))
        with self._collective(f"write_parts({name})"), folder_of_parts(name, format, verbatim=verbatim) as write:
            save_parts(self._ordered(sort), self._naming.shown(), columns, write)

    def to_result(self, *, columns: Names | pa.Schema = None, sort: bool = True) -> Result:
        """The pairs as the result of the job in progress. Collective.

        Args:
            columns: Names for the columns. An Arrow schema also gives the types of an empty result.
            sort: Whether to sort by key, unless the `sort` step has put the pairs in order.
        """
        with self._collective("to_result"):
            return Result(*as_pieces(self._ordered(sort), self._naming.shown(), columns))

    def _collective(self, call: str) -> AbstractContextManager[None]:
        check_ranks(self._ranks, "a Pairs")
        return collective(call)

    def _as_table(self) -> TableData:
        schema, pieces = as_pieces(self._plan, self._naming.shown(), None)
        table = spread_table("the pairs", schema, pieces.fetch(slice(0, pieces.count)))
        is_named_pair = self._naming.key.has_parts and len(self._naming.key.names or ()) == 2
        is_pair = is_named_pair or (schema.names[:2] == ["key_1", "key_2"] and "key_3" not in schema.names)
        return replace(table, starts_with_ends=is_pair)
