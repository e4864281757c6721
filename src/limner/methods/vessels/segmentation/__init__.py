"""The ``graph`` method: dense detection, a candidate graph, and global tree selection."""
