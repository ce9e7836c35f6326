import os
import subprocess
import sys
import tracemalloc
from unittest import mock

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

from matinee import PPO, Agent, cli, record
from matinee.errors import FileError, InputError


class Lamp(gymnasium.Env):
    """Has CartPole's spaces, and grows redder by 10 in each step."""

    observation_space = gymnasium.spaces.Box(-9, 9, (4,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, render_mode=None, length=5, size=(21, 33), rate=10):
        self.render_mode, self.length, self.size = render_mode, length, size
        self.metadata = {"render_fps": rate}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(4, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(4, np.float32), 1.0, self.t == self.length, False, {}

    def render(self):
        return np.full((*self.size, 3), (10 * self.t % 256, 0, 0), np.uint8)


@pytest.fixture(scope="module")
def agent():
    return Agent(PPO(), "CartPole-v1")


def mp4(path):
    """The film's description, then its frames."""
    with mock.patch.dict(os.environ, IMAGEIO_FFMPEG_NO_PREVENT_SIGINT="1"):  # or the reader would fork
        return list(imageio_ffmpeg.read_frames(str(path)))


def gif(path):
    """Each frame's first red value, and how many milliseconds it shows."""
    with Image.open(path) as image:
        frames = ImageSequence.Iterator(image)
        return [(frame.convert("RGB").getpixel((0, 0))[0], frame.info["duration"]) for frame in frames]


def test_a_gif_shows_every_state_of_every_episode_at_the_environments_pace(agent, tmp_path):
    score = record(agent, tmp_path / "new" / "-a %d 'b'.gif", Lamp, episodes=2)
    assert gif(tmp_path / "new" / "-a %d 'b'.gif") == [(10 * t, 100) for t in range(6)] * 2
    assert score.returns.tolist() == [5, 5]
    assert len(list((tmp_path / "new").iterdir())) == 1


def test_steps_are_skipped_to_keep_the_pace_but_the_last_is_shown(agent, tmp_path):
    record(agent, tmp_path / "a.gif", lambda: Lamp("rgb_array", length=7, rate=30), speed=2, fps=20, width=66)
    assert gif(tmp_path / "a.gif") == [(0, 50), (30, 50), (60, 50), (70, 50)]
    with Image.open(tmp_path / "a.gif") as image:
        assert image.size == (66, 42)


def test_an_mp4_has_even_sides(agent, tmp_path):
    record(agent, tmp_path / "a.mp4", Lamp("rgb_array"))
    meta, *frames = mp4(tmp_path / "a.mp4")
    assert (meta["size"], meta["fps"], meta["codec"]) == ((34, 22), 10, "h264")
    np.testing.assert_allclose([frame[0] for frame in frames], range(0, 60, 10), atol=6)


def test_frames_are_not_kept_in_memory(agent, tmp_path):
    agent.evaluate(1)
    tracemalloc.start()
    record(agent, tmp_path / "a.gif", Lamp("rgb_array", length=300, size=(128, 128)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * 128 * 128 * 3 / 10


def test_the_film_is_of_the_episode_that_evaluation_meets(agent, tmp_path):
    score = record(agent, tmp_path / "a.mp4", seed=3, fps=50, width=60)
    assert score.returns == agent.evaluate(1, seed=3).returns
    assert len(mp4(tmp_path / "a.mp4")[1:]) == score.lengths[0] + 1


def test_a_failure_leaves_the_old_film_and_nothing_else(agent, tmp_path):
    class Breaking(Lamp):
        def render(self):
            return super().render() if self.t < 3 else 1 / 0

    (tmp_path / "a.gif").write_text("old")
    with pytest.raises(ZeroDivisionError):
        record(agent, tmp_path / "a.gif", Breaking)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_bad_input_is_named(agent, tmp_path):
    class Blank(Lamp):
        def render(self):
            return None

    (tmp_path / "file").touch()
    for name, env, message in [
        ("a.avi", Lamp, r"\.gif or \.mp4"),
        ("file/a.gif", Lamp, "Cannot write"),
        ("a.gif", Lamp(), "render_mode='rgb_array'"),
        ("a.gif", lambda: Lamp(), "render_mode='rgb_array'"),
        ("a.gif", Blank, "must return RGB bytes"),
        ("a.gif", "jax/CartPole-v1", "pass 'CartPole-v1'"),
        ("a.gif", "Pendulum-v1", "is made for"),
        ("a.gif", gymnasium.make_vec("CartPole-v1", 2), "needs one environment"),
    ]:
        with pytest.raises((InputError, FileError), match=message):
            record(agent, tmp_path / name, env)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_the_command_films_a_twins_agent_on_the_original(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Agent(PPO(), "jax/CartPole-v1").save("a.safetensors")
    with pytest.raises(SystemExit, match="pass 'CartPole-v1'"):
        cli.main(["record", "a.safetensors", "a.gif"])
    cli.main(["record", "a.safetensors", "a.gif", "CartPole-v1", "--width", "60", "--speed", "4"])
    assert len(gif("a.gif")) > 1


@pytest.mark.slow
@pytest.mark.parametrize("gl", ["present", "absent"])
def test_mujoco_without_a_display_is_filmed_or_refused_by_cause(gl, tmp_path):
    Agent(PPO(), "InvertedPendulum-v5").save(tmp_path / "agent.safetensors")
    env = {key: value for key, value in os.environ.items() if "DISPLAY" not in key and key != "MUJOCO_GL"}
    env |= {"__EGL_VENDOR_LIBRARY_FILENAMES": str(tmp_path / "none.json")} if gl == "absent" else {}
    command = [sys.executable, "-m", "matinee", "record", ".", "a.gif"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)
    refused = "install EGL" in done.stderr
    if gl == "present" and refused:
        pytest.skip("this machine has no EGL")
    assert "Traceback" not in done.stderr
    assert (refused, (tmp_path / "a.gif").exists()) == (gl == "absent", gl == "present")
