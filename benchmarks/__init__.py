"""Mapfold beside its peers. Run `make bench`, or `python -m benchmarks NAME...` for some of them."""
