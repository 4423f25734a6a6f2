"""What balancing is worth at the end of a full training. benchmarks/README.md has the protocol."""
