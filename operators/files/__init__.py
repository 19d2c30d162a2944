"""Files as a source: Parquet, CSV and JSON Lines, in any order and of any size."""
