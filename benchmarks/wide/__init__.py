"""Every job through each of its interfaces, on three sizes of input, beside the fastest peer."""

from benchmarks.wide.run import everything, quick

BENCHMARKS, ON_REQUEST = (everything,), (quick,)
