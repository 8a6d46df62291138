"""What crosses the partitions of a cluster: names, messages and settings. On a single server it has nothing to do."""
