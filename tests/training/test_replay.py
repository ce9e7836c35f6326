import functools

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

from matinee import SAC, Action, Spaces, Transition, compiler
from matinee.training.replay import Ring

COPIES, CHUNK, GAMMA = 2, 3, 0.9


@functools.cache
def compiled(frames, n_steps, recent_n_steps):
    spaces = Spaces(Box(0, np.inf, (frames, 1) if frames > 1 else (1,)), Discrete(2), frames=frames)
    lengths = {"n_steps": n_steps, "recent_n_steps": recent_n_steps}
    algorithm = SAC(n_envs=COPIES, buffer_size=40, train_freq=CHUNK, gamma=GAMMA, batch_size=512, **lengths)
    ring = Ring(algorithm, spaces, {"bonus": np.float32(0)})
    return ring, jax.jit(ring.add), jax.jit(ring.sample)


def play(rng, length, frames, first_frame):
    """One copy's steps, in which every frame is a different number. Some episodes are cut off unmarked."""
    frame, steps, t = first_frame, [], 0
    while len(steps) < length:
        if t == 0:
            frame += 1
            stack, episode = [frame] * frames, frame
        obs, frame = stack, frame + 1
        stack = [*stack[1:], frame]
        end = rng.choice(["no", "terminated", "truncated", "interrupted"], p=[0.7, 0.1, 0.1, 0.1])
        step = {"obs": obs, "next_obs": stack, "t": t, "reward": rng.normal(), "bonus": rng.normal()}
        steps.append(step | {"end": end, "episode": episode, "valid": True})
        t = t + 1 if end == "no" else 0
        if t == 0 and rng.random() < 0.5:  # the dummy step of next-step autoreset
            steps.append(steps[-1] | {"valid": False, "t": 0, "obs": [-1] * frames})
    return steps[:length]


def as_rollout(copies, frames):
    def field(name, dtype=np.float32):
        return np.array([[step[name] for step in steps] for steps in copies], dtype).swapaxes(0, 1)

    t, end = field("t", np.int32), field("end", str)
    obs, next_obs = (field(name)[..., None] if frames > 1 else field(name) for name in ("obs", "next_obs"))
    action = Action(t[..., None] % 2, np.zeros((*t.shape, 0), np.float32))
    flags = end == "terminated", end == "truncated"
    return Transition(
        obs,
        action,
        field("reward"),
        next_obs,
        *flags,
        t,
        field("valid", bool),
        extras={"bonus": field("bonus")},
    )


@pytest.mark.parametrize(("frames", "n_steps", "recent_n_steps"), [(1, 1, 1), (3, 4, 2), (1, 1, 3)])
@given(seed=st.integers(0, 2**32 - 1), chunks=st.integers(1, 20))
def test_a_sample_is_a_window_of_what_was_played(frames, n_steps, recent_n_steps, seed, chunks):
    ring, add, sample = compiled(frames, n_steps, recent_n_steps)
    rng = np.random.default_rng(seed)
    copies = [play(rng, chunks * CHUNK, frames, 1000 * copy) for copy in range(COPIES)]
    replay = ring.empty()
    for start in range(0, chunks * CHUNK, CHUNK):
        replay = add(replay, as_rollout([steps[start : start + CHUNK] for steps in copies], frames))
    batch = compiler.fetch(sample(replay, jax.random.key(seed)))

    played = [step for steps in copies for step in steps if step["valid"]]
    place = {step["obs"][-1]: index for index, step in enumerate(played)}
    drawn = set()
    for row in np.flatnonzero(batch.valid):
        drawn.add(index := place[batch.obs[row].ravel()[-1]])
        n = max(n_steps, recent_n_steps) if row % 2 else n_steps
        window = [step for step in played[index : index + n] if step["episode"] == played[index]["episode"]]
        discounts = GAMMA ** np.arange(len(window))
        assert batch.obs[row].ravel().tolist() == window[0]["obs"]
        assert batch.next_obs[row].ravel().tolist() == window[-1]["next_obs"]
        assert batch.action.discrete[row] == window[0]["t"] % 2
        expected = (
            discounts @ [step["reward"] for step in window],
            discounts[1:] @ [step["bonus"] for step in window[1:]],
            0 if window[-1]["end"] == "terminated" else GAMMA ** len(window),
        )
        got = batch.reward[row], batch.later_extras["bonus"][row], batch.discount[row]
        np.testing.assert_allclose(got, expected, atol=1e-5)
    for steps in copies:  # whatever the ring's 20 rows surely still hold gets drawn
        assert {place[step["obs"][-1]] for step in steps[-8:] if step["valid"]} <= drawn


@pytest.mark.parametrize(("recent_steps", "share"), [(None, 0.1), (40, 0.5 + 0.5 * 0.1), (1000, 0.1)])
def test_half_of_a_batch_is_of_the_recent_steps_and_the_rest_of_all(recent_steps, share):
    spaces, length = Spaces(Box(0, np.inf, (1,)), Discrete(2)), 200
    algorithm = SAC(n_envs=COPIES, buffer_size=1000, batch_size=40_000, recent_steps=recent_steps)
    ring = Ring(algorithm.fitted_to(spaces), spaces, {"bonus": np.float32(0)})
    same = {"reward": 0, "bonus": 0, "end": "no", "valid": True}
    steps = [same | {"obs": [t], "next_obs": [t + 1], "t": t} for t in range(length)]
    batch = ring.sample(ring.add(ring.empty(), as_rollout([steps] * COPIES, 1)), jax.random.key(0))
    counts = np.bincount(batch.t, minlength=length) / len(batch.t)
    assert batch.valid.all() and counts.all()
    assert counts[-20:].sum() == pytest.approx(share, abs=0.01)
