"""Connections, the catalog, fingerprints and quoting."""

from unstale.postgres.catalog import Catalog, describe
from unstale.postgres.fingerprints import code_fingerprint
from unstale.postgres.objects import Column, Columns, Function, Hook, Relation

__all__ = ["Catalog", "Column", "Columns", "Function", "Hook", "Relation", "code_fingerprint", "describe"]
