"""From a decision to a settled turn."""
