"""The scores to reach, and the work of each library on the way there."""

from dataclasses import dataclass

from records import Work, defaults
from zoo import ZOO

US = "Matinee"
OUR_SEEDS, PEER_SEEDS = range(5), range(3)

# The variants that won in results/throughput.json: PPO's narrow networks, and SAC's wide ones.
PEERS = {
    "Stable-Baselines3": {"PPO": {"threads": 1}, "SAC": {"threads": 2}},
    "SBX": {
        "PPO": {"sbx": True, "async_dispatch": False, "one_core": True},
        "SAC": {"sbx": True, "async_dispatch": True},
    },
}


@dataclass(frozen=True)
class Task:
    env: str
    score: float
    algorithm: str
    ratio: float  # how many times sooner than the peer we want to be
    every: int  # steps between checks
    limit: float  # seconds, after which a run of ours is a miss
    held_out: bool = False  # picked beforehand, and never tuned on
    only_if_named: bool = False

    def __str__(self) -> str:
        return f"{self.env}, {self.score:g}, {self.algorithm}".replace(" -", " −")

    def works(self, library: str) -> list[Work]:
        """One for each seed: what a runner receives, and all that its result depends on."""
        rule = {"library": library, "score": self.score, "every": self.every}
        if library == US:
            return [rule | defaults(self.algorithm, self.env) | {"seed": seed} for seed in OUR_SEEDS]
        _, n_envs, settings = ZOO[self.algorithm, self.env]
        work = rule | {"algorithm": self.algorithm, "env": self.env, "n_envs": n_envs, "settings": settings}
        work |= {"variant": PEERS[library][self.algorithm], "trial": False}
        return [work | {"seed": seed} for seed in PEER_SEEDS]

    def trial(self, peer: str) -> Work:
        return self.works(peer)[0] | {"trial": True}


TASKS = {
    "pendulum": Task("Pendulum-v1", -200, "SAC", 10, 500, 60),
    "cartpole": Task("CartPole-v1", 475, "PPO", 2, 2000, 60),
    "acrobot": Task("Acrobot-v1", -100, "PPO", 2, 4000, 60),
    "lunarlander": Task("LunarLander-v3", 200, "PPO", 5, 16_000, 180),
    "hopper": Task("Hopper-v5", 2500, "SAC", 5, 10_000, 600),
    "hopper-ppo": Task("Hopper-v5", 2500, "PPO", 5, 10_000, 300, only_if_named=True),
    "halfcheetah": Task("HalfCheetah-v5", 5000, "SAC", 10, 10_000, 600),
    "bipedalwalker": Task("BipedalWalker-v3", 250, "SAC", 2, 10_000, 600),
    "mountaincar": Task("MountainCar-v0", -120, "PPO", 2, 8000, 120, held_out=True),
    "doublependulum": Task("InvertedDoublePendulum-v5", 9100, "SAC", 2, 2000, 180, held_out=True),
    "reacher": Task("Reacher-v5", -5, "SAC", 2, 2000, 180, held_out=True),
    "ant": Task("Ant-v5", 2000, "SAC", 2, 20_000, 600, held_out=True),
}
