"""The scorecard: do the findings name known causes? docs/accuracy.md gives the method."""
