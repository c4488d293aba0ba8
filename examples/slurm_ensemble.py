"""Surface hopping on a Slurm cluster, through Parsl (`pip install "ase_excited[parsl]"`).

Run it on a login node, in an environment that the compute nodes can see too:

    python slurm_ensemble.py ch2nh2 start.xyz out --state S2 --trajectories 20000 --time 1000 \
        --partition short --address 10.0.0.1

The same command resumes the run. Afterwards: ase-excited analyze out
"""

import argparse

import ase.io
from parsl import Config, HighThroughputExecutor
from parsl.concurrent import ParslPoolExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider

from ase_excited import run_ensemble

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("model")
parser.add_argument("geometry")
parser.add_argument("output")
parser.add_argument("--state", required=True)
parser.add_argument("--trajectories", type=int, required=True)
parser.add_argument("--time", type=float, required=True, help="in fs")
parser.add_argument("--partition", required=True)
parser.add_argument("--address", required=True, help="this node's IP, as compute nodes reach it")
parser.add_argument("--nodes", type=int, default=4, help="at most; one job each")
parser.add_argument("--cores", type=int, default=32, help="per node")
arguments = parser.parse_args()

jobs = SlurmProvider(
    partition=arguments.partition,
    cores_per_node=arguments.cores,
    init_blocks=0,
    max_blocks=arguments.nodes,
    walltime="02:00:00",
    exclusive=False,
    worker_init="export OMP_NUM_THREADS=1",  # add `module load ...` here if the nodes need it
    launcher=SrunLauncher(),
)
workers = HighThroughputExecutor(
    address=arguments.address, provider=jobs, max_workers_per_node=arguments.cores, encrypted=True
)
# A task lasts half a minute at most. Those that a job's end cuts off run again in the next job.
with ParslPoolExecutor(Config([workers], retries=3)) as pool:
    run_ensemble(
        arguments.model,
        ase.io.read(arguments.geometry),
        arguments.output,
        state=arguments.state,
        trajectories=arguments.trajectories,
        time_fs=arguments.time,
        executor=pool,
        batch_size=64,
        progress=True,
    )
