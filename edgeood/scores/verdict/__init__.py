"""From a method's measures to the verdicts: conditions, tails, guards, doubt and causes."""
