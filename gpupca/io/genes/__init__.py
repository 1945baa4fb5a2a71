"""The gene axis: finding genes by name, and telling them from other features."""
