"""A page cache for Postgres-backed sites that keeps itself fresh."""
