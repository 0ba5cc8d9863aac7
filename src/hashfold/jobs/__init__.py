"""Jobs: map any inputs to pairs and fold them, in this process, in several, or on a cluster.

The modules that start workers are imported on first use, so that a job in this process
pays for none of them.
"""

from hashfold.jobs.folding import run
from hashfold.jobs.reducing import map_reduce

__all__ = ["map_reduce", "run"]
