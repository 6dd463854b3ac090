"""What the sections' plots share: binning, axes, colours and curves, as data for Plotly."""
