"""Time rounds in NVIDIA FLARE's POC mode (mutual TLS), tuned for latency. Run by FLARE's own environment.

Arguments: the result file, the number of sites, rounds for each size, and the sizes in float32 values.
"""

import os
import sys
import time
from pathlib import Path

from flare_parts import Echo, Rounds
from nvflare import FedJob
from nvflare.recipe import PocEnv

if __name__ == "__main__":
    result, (sites, rounds, *sizes) = Path(sys.argv[1]), map(int, sys.argv[2:])
    os.environ["NVFLARE_POC_WORKSPACE"] = str(result.parent / "workspace")
    job = FedJob("rounds", min_clients=sites)
    job.to_server(Rounds(sizes, rounds, sites, str(result)))
    job.to_server({"server": {"task_request_interval": 0.01}})
    job.to_clients(Echo(), tasks=["echo"])
    job.to_clients({"default_task_fetch_interval": 0.01})
    PocEnv(num_clients=sites).deploy(job)
    while not result.exists():
        time.sleep(1)
