"""Writes a tiny run folder in the current formats: python -m tests.runs.make_samples

Once a version is released, keep its sample for good, and raise VERSION here with the format's.
"""

import json
import shutil
from pathlib import Path

import numpy as np

from matinee import SAC, Agent

VERSION = 2
SAMPLES = Path(__file__).parent / "samples"
OBS = np.array([0.6, 0.8, -1], np.float32)

if __name__ == "__main__":
    folder = SAMPLES / f"v{VERSION}"
    shutil.rmtree(folder, ignore_errors=True)
    algorithm = SAC(n_envs=1, train_freq=1, hidden=(4,), batch_size=4, buffer_size=64, learning_starts=20)
    with Agent(algorithm, "Pendulum-v1", out=folder) as agent:
        agent.learn(50, eval_every=0)
    (folder / ".lock").unlink(missing_ok=True)
    (folder / "expected.json").write_text(
        json.dumps({"steps": agent.steps, "action": agent.act(OBS).tolist()})
    )
