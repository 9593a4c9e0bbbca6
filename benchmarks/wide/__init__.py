"""Every job through each of its interfaces, on three sizes of input, beside the fastest peer."""
