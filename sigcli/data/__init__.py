"""Users' own paths, from .npy, CSV and Parquet files."""
