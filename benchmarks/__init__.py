"""evenfeed beside its peers. Run `make bench`; benchmarks/README.md has the method."""
