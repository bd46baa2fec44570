"""Files that survive a crash: staging, checksums, versioned records, the cache and scratch folders."""
