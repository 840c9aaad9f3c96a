"""A cluster of two nodes on this machine. `./dev ray` gives it a network of its own."""

import os
import socket

import pytest

os.environ |= {
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes Ray use the loopback address
}


@pytest.fixture(scope="session", autouse=True)
def cluster():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these with `./dev ray`"
    import ray
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 2, "object_store_memory": 300_000_000}
    nodes = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    nodes.add_node(**node)
    ray.init(address=nodes.address)
    yield nodes
    ray.shutdown()
    nodes.shutdown()
