"""Hugging Face datasets: in memory, as Parquet or Arrow files, or as a metadata file."""
