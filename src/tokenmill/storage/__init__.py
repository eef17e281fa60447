"""Rows as flat arrays, Parquet tables, atomic writes, hashes and retries."""
