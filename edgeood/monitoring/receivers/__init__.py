"""One file for each place that events go to. Each imports its client library, and is imported only if asked for."""
