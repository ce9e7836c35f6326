import threading

import jax
import pytest

from matinee import A2C, PPO, SAC, Agent
from matinee.training.gymnasium_trainer import GymnasiumTrainer


@pytest.fixture
def compiled():
    """The names of the functions that reach the compiler."""
    names = []

    def note(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)


@pytest.mark.parametrize("algorithm", [A2C(hidden=(3,)), PPO(hidden=(61,)), SAC(hidden=(3,))])
def test_training_uses_what_was_compiled_early(algorithm, compiled):
    with Agent(algorithm, "Pendulum-v1") as agent:
        GymnasiumTrainer.start_compiling(agent.trainee.program)
        for thread in threading.enumerate():
            if thread.name == "matinee-compiler":
                thread.join()
        early = [name for name in compiled if name in ("jit(act)", "jit(learn)")]
        agent.learn(1)
    assert sorted(early) == ["jit(act)", "jit(learn)"]
    assert [name for name in compiled if name in early] == early
