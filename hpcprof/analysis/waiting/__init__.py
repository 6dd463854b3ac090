"""Who made whom wait, from the ranks' moments. docs/waiting.md has the method.

In order: `clocks`, `samples`, `causes`, then `split` and `places`.
"""
