"""Every second of every rank, in categories that do not overlap. docs/budget.md has the method.

In order: `categories`, then `places`, `over_time` and `losses`.
"""
