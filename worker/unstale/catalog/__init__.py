"""What Postgres says of tables, columns, functions and queries."""

from unstale.catalog.catalog import Catalog, code_fingerprint
from unstale.catalog.objects import Column, Function, Hook, Relation

__all__ = ["Catalog", "Column", "Function", "Hook", "Relation", "code_fingerprint"]
