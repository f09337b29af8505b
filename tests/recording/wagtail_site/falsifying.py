"""Gives Django other values than the database did, in the columns that a render log calls unused."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest.mock import patch
from uuid import UUID

from django.db.models.sql.compiler import SQLCompiler

from unstale.recording.statements import read

FOR_NULL = {"DateTimeField": datetime(1999, 1, 1, tzinfo=UTC), "CharField": "false", "TextField": "false"}


def _other(value, column):
    match value:
        case None:
            return FOR_NULL.get(column.output_field.get_internal_type(), 987_654)
        case bool():
            return not value
        case int():
            return value + 987_654
        case str():
            return f"false {value}"
        case datetime():
            return value - timedelta(days=400)
        case UUID():
            return UUID(int=value.int ^ 1)
    raise TypeError(f"no false value for {value!r}")


@contextmanager
def falsified(log, *, unused):
    """Yields a list of the values that were replaced. `unused=False` replaces the rest, but for keys."""
    positions, replaced, results_iter = {}, [], SQLCompiler.results_iter
    for query in log.queries:
        positions.setdefault(query.statements[0].shape, set(query.unused)).intersection_update(query.unused)

    def false_results(compiler, *args, **kwargs):
        for row in map(list, results_iter(compiler, *args, **kwargs)):
            listed = positions.get(read(compiler.as_sql()[0], "percent")[0].shape, ())
            for n, (column, *_) in enumerate(compiler.select):
                if n in listed if unused else listed and n not in listed and not column.target.primary_key:
                    replaced.append(row[n])
                    row[n] = _other(row[n], column)
            yield tuple(row)

    with patch.object(SQLCompiler, "results_iter", false_results):
        yield replaced
