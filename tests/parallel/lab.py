"""A CartPole that tells where it runs, and misbehaves on request."""

import os
import time

import gymnasium
import jax
import numpy as np
import psutil


class Overheated(Exception):
    def __init__(self, part, degrees):
        super().__init__(f"{part} is at {degrees} degrees")
        self.degrees = degrees


class Lab(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.pid, self.count, self.level = os.getpid(), 0, 0
        self.pause, self.naps = 0.0, []
        self.fault, self.spared = None, None  # the process `spared` never misbehaves

    def promote(self, by):
        self.level += by

    def step(self, action):
        if self.fault and self.pid != self.spared:
            if self.fault == "die":
                os._exit(7)
            raise Overheated("the motor", 90)
        if self.pause:
            began = time.monotonic()
            time.sleep(self.pause)
            self.naps.append((began, time.monotonic()))
        self.count += 1
        *result, info = self.env.step(action)
        return *result, info | {"level": self.level, "unsendable": (x for x in ())}


def leaves(agent):
    return jax.tree.leaves(agent.trainee.weights)


def assert_same(one, other):
    for a, b in zip(leaves(one), leaves(other), strict=True):
        np.testing.assert_array_equal(a, b)
    assert one.history.keys() == other.history.keys()
    for name in one.history.keys() - {"seconds"}:
        np.testing.assert_array_equal(one.history[name], other.history[name], name)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
