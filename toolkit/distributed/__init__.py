"""Data-parallel training on MPI.

Importing this makes the processes of one `mpiexec` one job. From then on `data.Batches` shards,
`accumulate_statistics` pools, random draws differ by rank, and rank 0 alone logs and saves.
"""

from toolkit.backends import settings
from toolkit.distributed import mpi
from toolkit.distributed.data_parallel import DataParallel
from toolkit.distributed.pooling import RankPooling
from toolkit.kernels.runtime import usable_cpus
from toolkit.modules import gradient_pooling
from toolkit.support import world

__all__ = ["DataParallel", "rank", "size"]

world.current = mpi.join()
if isinstance(world.current, mpi.MpiWorld):
    gradient_pooling.current = RankPooling()
    _own_cpus = world.current.own_cpus()
    if settings.get_num_threads() == usable_cpus():
        settings.set_num_threads(_own_cpus)


def rank() -> int:
    """Returns this process's number in the job, from 0 to ``size() - 1``."""
    return world.current.rank


def size() -> int:
    """Returns how many processes the job has. Without a launcher such as ``mpiexec`` it is 1."""
    return world.current.size
