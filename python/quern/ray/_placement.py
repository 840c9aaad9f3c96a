"""One replica for each device of the cluster."""

from dataclasses import dataclass

import ray


@dataclass(frozen=True)
class Placement:
    replicas: int
    cpus: int  # for each replica
    gpus: int

    @property
    def resources(self) -> dict[str, int]:
        return {"num_cpus": self.cpus, "num_gpus": self.gpus}


def place(replicas: int | None, cpus: int | None, device: str) -> Placement:
    """A device is a GPU, or in a cluster without any, a node."""
    if not ray.is_initialized():
        ray.init()
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    if device == "cuda" or (gpus > 0 and device == "auto"):
        return Placement(replicas or max(gpus, 1), cpus or 1, gpus=1)
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1] or [1]
    count = replicas or len(cores)
    on_a_node = -(-count // len(cores))
    # One core of each node is left to Ray's own tasks, such as reading the data.
    return Placement(count, cpus or max((min(cores) - 1) // on_a_node, 1), gpus=0)
