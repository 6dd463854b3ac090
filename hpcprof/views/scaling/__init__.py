"""Many runs side by side: the aggregate table and the scaling plots."""
