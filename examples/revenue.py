"""Orders joined to their customers, with totals by country and year.

Usage: mapfold run revenue.py ORDERS CUSTOMERS OUTPUT.csv
ORDERS has the columns customer, year, product and amount, and CUSTOMERS has customer and country.
"""

import sys

import mapfold as mf

orders, customers, output = sys.argv[1:]
joined = mf.Pairs.from_table(orders, key="customer").join(mf.Pairs.from_table(customers, key="customer"))
aggregates = {
    "revenue": ("amount", "sum"),
    "typical": ("amount", "mean"),
    "products": ("product", "distinct"),
    "orders": "count",
}
joined.key_by(["country", "year"]).fold(aggregates).write(output)
