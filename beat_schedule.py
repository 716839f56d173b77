"""The clock of the fleet."""
