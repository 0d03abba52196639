"""Explains a program to a reader. Nothing here bears on what it computes.

`origins.py` follows a trace and leaves `notes.py`; `listing.py` picks lines and names; `source.py` prints.
"""
