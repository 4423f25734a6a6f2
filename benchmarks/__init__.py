"""evenfeed beside its peers. Run `make bench`; docs/benchmarks.md has the method."""
