"""The op table. Each module here has a list `RECORDS`, and `test_table.py` runs every test on each."""

import importlib
import pkgutil

RECORDS = [
    record
    for module in pkgutil.iter_modules(__path__)
    for record in importlib.import_module(f"{__name__}.{module.name}").RECORDS
]
