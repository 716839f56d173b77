"""What a worker does with a hint: decide, claim, execute and settle."""
