import os
import signal
import subprocess
import sys

import gymnasium
import pytest

from matinee import A3C, IMPALA, PPO, Agent
from matinee.errors import InputError
from matinee.parallel import cores
from matinee.parallel.trainers import count_workers
from tests.parallel.lab import Lab, is_gone, wait_until


def vector():
    return gymnasium.vector.SyncVectorEnv([Lab, Lab])


@pytest.mark.parametrize(
    ("algorithm", "env", "options", "message"),
    [
        (A3C(), Lab(), {"workers": 2}, "One instance cannot be copied"),
        (PPO(), vector, {"workers": 2}, "A VectorEnv cannot be copied"),
        (PPO(n_envs=2), Lab, {"workers": 3}, "3 workers cannot share n_envs=2"),
        (PPO(), "jax/CartPole-v1", {"workers": 2}, "is compiled"),
        (A3C(), Lab, {"workers": 4096}, "4,096 workers would need"),
        (PPO(), Lab, {"ray": "127.0.0.1:1"}, "use IMPALA"),
        (A3C(), Lab, {"ray": "127.0.0.1:1"}, "use IMPALA"),
        (IMPALA(), Lab(), {"ray": "127.0.0.1:1"}, "One instance cannot be copied"),
        *((IMPALA(), Lab, {"ray": word}, "HOST:PORT") for word in ("local", "auto", "", "127.0.0.1:99999")),
    ],
)
def test_what_cannot_work_is_refused_at_once(algorithm, env, options, message):
    with pytest.raises(InputError, match=message):
        Agent(algorithm, env, **options)


@pytest.mark.parametrize(("algorithm", "expected"), [(A3C(), 3), (IMPALA(), 3), (PPO(), 1)])
def test_left_alone_only_asynchronous_algorithms_use_every_core(algorithm, expected, monkeypatch):
    monkeypatch.setattr(cores, "cores", lambda: 3)
    agent = Agent(algorithm, Lab)
    assert count_workers(agent.trainee.program, agent.trainee.source, None) == expected


@pytest.mark.parametrize("kind", [A3C, IMPALA])
def test_lent_vector_learns_in_this_process(kind):
    with Agent(kind(n_steps=5), vector()) as agent:
        assert agent.learn(100).call_env("pid") == [os.getpid()] * 2


UNGUARDED = """
import os, signal, gymnasium, matinee

signal.signal(signal.SIGINT, signal.default_int_handler)  # a test runner may have had it ignored

class OnTheSpot(gymnasium.Wrapper):
    def pid(self):
        return os.getpid()

algorithm = matinee.{}(n_envs=2, n_steps=5)
agent = matinee.Agent(algorithm, lambda: OnTheSpot(gymnasium.make("CartPole-v1")), workers=2).learn(100)
print(*set(agent.call_env("pid")) - {{os.getpid()}}, flush=True)
try:
    agent.learn(10**9, lambda *_: print("learning", flush=True))
except KeyboardInterrupt:
    before = agent.steps
    print("went on", agent.learn(100).steps > before)
"""


@pytest.mark.parametrize(
    ("name", "number"),
    [
        ("A3C", signal.SIGINT),
        *(pytest.param(name, signal.SIGINT, marks=pytest.mark.slow) for name in ("IMPALA", "A2C")),
        *(pytest.param(name, signal.SIGKILL, marks=pytest.mark.slow) for name in ("A3C", "IMPALA", "A2C")),
    ],
)
def test_unguarded_script_leaves_no_worker_and_no_file(name, number, tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED.format(name))
    with subprocess.Popen(
        [sys.executable, script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        process_group=0,
    ) as parent:
        try:
            pids = list(map(int, parent.stdout.readline().split()))
            assert parent.stdout.readline() == "learning\n"
            (os.killpg if number == signal.SIGINT else os.kill)(parent.pid, number)  # Ctrl-C reaches all
            output, errors = parent.communicate(timeout=120)
        finally:
            parent.kill()
    assert pids and "Traceback" not in errors
    assert ("went on True" in output) == (number == signal.SIGINT)
    wait_until(lambda: all(map(is_gone, pids)))
    assert list(tmp_path.iterdir()) == [script]
