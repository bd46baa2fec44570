"""A whole run on scikit-learn's digits, with no download and no torch."""
