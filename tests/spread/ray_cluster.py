"""A Ray cluster of two nodes on 127.0.0.1: prints its address, and lives until stdin closes.

Each node has one CPU, and claims a GPU that is not there, so that placement can be checked.
"""

import sys

from ray._private.node import Node
from ray.cluster_utils import Cluster

# Even with the dashboard and usage statistics off, this process asks cloud metadata addresses.
assert Node.start_api_server
Node.start_api_server = lambda *_, **__: None

# Giving the TPU count stops Ray from looking for TPUs, which it would also ask the cloud about.
node = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "num_gpus": 1, "resources": {"TPU": 0}}
cluster = Cluster(enable_token_auth=False)
try:
    cluster.add_node(**node, include_dashboard=False, no_monitor=True)
    cluster.add_node(**node)
    print(cluster.address, flush=True)
    sys.stdin.read()
finally:
    cluster.shutdown()
