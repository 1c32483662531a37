"""Times refrl beside its peers. Each module measures one kind of work, and has a `table`."""
