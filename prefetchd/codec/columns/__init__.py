"""The builders of a batch's columns, one for each kind of spec."""
