"""What comes from outside, checked and turned into records."""
