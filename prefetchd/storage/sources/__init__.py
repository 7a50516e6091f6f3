"""Everything that a Loader can read, behind one interface."""
