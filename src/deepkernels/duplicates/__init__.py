"""Finding copies of photographs: a coarse search, then an alignment and a close comparison."""
