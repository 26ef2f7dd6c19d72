"""Single measurements. Each runs one contender once, and returns its figures by name."""
