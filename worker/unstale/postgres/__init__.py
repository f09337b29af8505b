"""What Postgres says of tables, columns, functions and queries."""

from unstale.postgres.catalog import Catalog, code_fingerprint
from unstale.postgres.objects import Column, Function, Hook, Relation

__all__ = ["Catalog", "Column", "Function", "Hook", "Relation", "code_fingerprint"]
