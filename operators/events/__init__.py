"""The schema, and parsing into typed columns.

Start with `parser.py`, which turns a user's table into the `Events` of `rows.py` under the settings
of `schema.py`. The files named `plain_*` give the same results for a few dicts, without Arrow.
"""
