"""Starts two Ray nodes, and trains on them. Only the fixture in test_cluster.py may run this."""

import json
import os
import socket
import sys
from pathlib import Path

import psutil

ENVIRONMENT = """
import os
import gymnasium

class Located(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.level, self.broken = 0, False

    def node(self):
        import ray
        return ray.get_runtime_context().get_node_id()

    def step(self, action):
        if self.broken:
            raise ZeroDivisionError("on purpose")
        return self.env.step(action)
"""


def main():
    assert [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"]
    assert os.environ["RAY_USAGE_STATS_REPORT_URL"] == ""
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        settings = {"node_ip_address": "127.0.0.1", "include_dashboard": False}
        _, second = (cluster.add_node(resources={"TPU": 0}, **settings) for _ in range(2))
        Path("located.py").write_text(ENVIRONMENT)
        found = train(cluster, second)
    finally:
        ray.shutdown()
        cluster.shutdown()
    Path(sys.argv[1]).write_text(json.dumps(found))


def train(cluster, second):
    import numpy as np

    import matinee
    from matinee.errors import InputError
    from tests.parallel.lab import leaves

    env, address, found = matinee.Environment("located.py:Located"), cluster.address, {}
    Path("located.py").unlink()  # the other nodes have no such file

    def refusal(**options):
        try:
            matinee.Agent(impala, env, **options).learn(1)
        except InputError as error:
            return str(error)

    impala = matinee.IMPALA(n_envs=2, n_steps=5)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        found["no cluster"] = refusal(ray=f"127.0.0.1:{unheard.getsockname()[1]}")
    found["too many"] = refusal(ray=address, workers=3)

    ppo = matinee.PPO(n_envs=5, n_steps=32, batch_size=80, n_epochs=1)
    agents = matinee.train_seeds(ppo, env, 500, seeds=3, ray=address, out="runs")
    alone = matinee.Agent(ppo, env, seed=2).learn(500)
    found["seeds"] = [
        np.array_equal(leaves(agent)[0], leaves(alone)[0]) for agent in (*agents, matinee.load("runs/seed-2"))
    ]

    with matinee.Agent(impala, env, ray=address) as agent:
        agent.set_env_attr("level", 4)
        found["nodes before"] = len(set(agent.call_env("node")))
        doomed = [second]
        agent.learn(8000, lambda *_: cluster.remove_node(doomed.pop(), False) if doomed else None)
        found["steps"], found["nodes after"] = agent.steps, len(set(agent.call_env("node")))
        found["levels"], found["return"] = agent.call_env("level"), agent.history.recent_return()
        agent.set_env_attr("broken", True)
        try:
            agent.learn(100)
        except ZeroDivisionError as error:
            found["traceback"] = str(error.__cause__)
    return found


if __name__ == "__main__":
    main()
