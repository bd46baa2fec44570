"""From held-out measures to a combined score and its threshold, and the tests of those."""
