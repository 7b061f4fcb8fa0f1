"""From bytes to named columns: CSV, workbooks, Parquet and JSON."""
