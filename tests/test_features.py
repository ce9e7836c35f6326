"""Walks the table in docs/environments.md, and shows each feature learning a task that needs it."""

import functools
import json
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from matinee import PPO, SAC, Agent, Environment, evaluate, load
from matinee.algorithms.catalogue import algorithm_class
from matinee.algorithms.settings import hints
from matinee.cli import main
from matinee.errors import InputError
from tests.envs import samples, tasks

ROOT = Path(__file__).parents[1]
SEEDS = range(5)

ROWS = {
    "discrete actions": "discrete",
    "continuous actions": "continuous",
    "unbounded actions": "unbounded",
    "mixed actions": "mixed",
    "action masks": "masks",
    "nested observations": "nested",
    "images": "images",
    "frame stacking": "frames",
    "memory": "memory",
    "shared torso": "shared",
    "keys for the critic only": "critic_keys",
    "your own network": "network",
    "vector environments": "vector",
    "compiled environments": "compiled",
}

# Every run compiles, so each tries several rows at once. An algorithm leaves out those where it has a "no".
RUNS = {
    "rich": {
        "continuous",
        "unbounded",
        "mixed",
        "masks",
        "nested",
        "images",
        "frames",
        "memory",
        "critic_keys",
    },
    "vector": {"discrete", "masks", "shared", "network", "vector"},
    "compiled": {"discrete", "masks", "compiled"},
}
QUICK = {("ppo", "rich"), ("sac", "rich")}


def read_table():
    """For each algorithm, the features that it has."""
    section = (ROOT / "docs/environments.md").read_text(encoding="utf-8").split("\n## ")[1]
    lines = [line for line in section.splitlines() if line.startswith("| ")]
    (_, *names), *rows = ([cell.strip(" ¹²³") for cell in line.strip("|").split("|")] for line in lines)
    assert [row[0] for row in rows] == list(ROWS)
    assert {cell for row in rows for cell in row[1:]} == {"yes", "no"}
    return {
        name.lower().replace("actorc", "actor-c"): {ROWS[row[0]] for row in rows if row[column] == "yes"}
        for column, name in enumerate(names, 1)
    }


TABLE = read_table()


def settings_for(name, features):
    small = {
        "n_envs": 2,
        "hidden": (8,),
        "batch_size": 8,
        "n_epochs": 2,
        "learning_starts": 16,
        "buffer_size": 99,
    }
    values = {key: value for key, value in small.items() if key in hints(algorithm_class(name))}
    values["n_steps"] = 2 if "buffer_size" in values else 8
    for feature, setting in {
        "memory": {"memory": "gru", "memory_size": 4},
        "shared": {"shared_torso": True},
        "critic_keys": {"critic_keys": ("secret",)},
        "network": {"network": samples.OwnNetwork},
    }.items():
        values |= setting if feature in features else {}
    return values


def env_for(features):
    if "compiled" in features:
        return samples.CompiledStrict(masked="masks" in features)
    make = functools.partial(samples.strict, sorted(features))
    if "vector" in features:
        return lambda: gym.vector.SyncVectorEnv([make] * 2)
    return Environment(make, frame_stack=2 if "frames" in features else 1)


def walk(name, features, path, workers=1):
    """The environments fail on any action that is illegal or outside their space."""
    algorithm, env = algorithm_class(name)(**settings_for(name, features)), env_for(features)
    with Agent(algorithm, env, workers=workers) as agent:
        before = samples.weights(agent)
        after = samples.weights(agent.learn(64))
        assert np.isfinite(after).all() and not np.array_equal(after, before)
        assert agent.spaces.masked == ("masks" in features)
        score = agent.evaluate(3, deterministic=False)
        agent.save(path)
    with load(path, env, algorithm if "network" in features else None) as loaded:
        np.testing.assert_array_equal(samples.weights(loaded), after)
        np.testing.assert_array_equal(loaded.evaluate(3, deterministic=False).returns, score.returns)


def test_the_runs_cover_the_table():
    assert set().union(*RUNS.values()) == set(ROWS.values())
    assert len(TABLE) == 10


@pytest.mark.parametrize(
    ("name", "run"),
    [
        pytest.param(name, run, marks=[] if (name, run) in QUICK else [pytest.mark.slow])
        for name in TABLE
        for run in RUNS
    ],
)
def test_each_yes_trains_evaluates_saves_and_loads(name, run, tmp_path):
    walk(name, RUNS[run] & TABLE[name], tmp_path / "agent.safetensors")


@pytest.mark.parametrize(
    ("name", "feature"), [(name, f) for name in TABLE for f in ROWS.values() if f not in TABLE[name]]
)
def test_each_no_is_refused(name, feature):
    features = {feature, "discrete"} if feature == "masks" else {feature}
    with pytest.raises(InputError, match=r"needs continuous actions|needs a bound|Unknown \w+ setting"):
        Agent(algorithm_class(name).from_settings(settings_for(name, features)), env_for(features))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "features"),
    [
        *((name, RUNS["rich"]) for name in ("ppo", "sac", "a3c", "impala")),
        ("a3c", {"discrete", "masks", "shared", "network"}),
        ("impala", RUNS["compiled"]),
    ],
)
def test_features_work_with_each_kind_of_worker(name, features, tmp_path):
    walk(name, features & TABLE[name], tmp_path / "agent.safetensors", workers=2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_features_work_from_the_command_line(name, tmp_path, capsys):
    features, out = RUNS["rich"] & TABLE[name], str(tmp_path / "run")
    env = [f"{samples.__file__}:strict", "--env-kwargs", f"features={sorted(features)}", "--frame-stack", "2"]
    flags = [
        word
        for key, value in settings_for(name, features).items()
        for word in (f"--{key.replace('_', '-')}", *map(str, np.ravel(value)))
    ]
    main(["train", name, *env, *flags, "--steps", "64", "--out", out, "--json"])
    assert json.loads(capsys.readouterr().out)["steps"] >= 64
    main(["eval", out, *env, "--json"])
    assert json.loads(capsys.readouterr().out)["eval_return"] == pytest.approx(
        load(out, env_for(features)).evaluate().mean
    )


def scores(algorithm, env, steps, episodes=20):
    found = [Agent(algorithm, env, seed=seed).learn(steps).evaluate(episodes).mean for seed in SEEDS]
    print(np.round(found, 2))
    return found


@pytest.mark.slow
def test_masks_find_the_few_legal_moves_among_many():
    assert min(scores(PPO(), functools.partial(tasks.Lock, masks=True), 12_000, 1)) == 10
    assert max(scores(PPO(), functools.partial(tasks.Lock, masks=False), 12_000, 1)) <= 5


@pytest.mark.slow
def test_memory_balances_a_pole_without_its_velocities():
    env = tasks.CartPoleWithoutVelocities()
    assert max(scores(PPO(), env, 60_000)) < 100
    for cell in ("gru", "lstm"):
        assert min(scores(PPO(memory=cell, memory_size=32, hidden=(32,)), env, 60_000)) > 200


@pytest.mark.slow
def test_stacked_images_show_which_way_a_square_moves():
    assert min(scores(PPO(), Environment(tasks.Drift, frame_stack=2), 8_000)) > 8
    assert max(scores(PPO(), tasks.Drift, 8_000)) < 5


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "steps"), [(PPO(), 24_000), (SAC(), 12_000)], ids=["ppo", "sac"])
def test_mixed_actions_beat_what_either_part_can_earn_alone(algorithm, steps):
    assert min(scores(algorithm, tasks.Dose, steps, 100)) > 0.75


@pytest.mark.slow
def test_taxi_with_its_masks_reaches_7():
    algorithm = PPO(
        learning_rate="linear:5e-3:0:2.5e5", n_epochs=4, ent_coef=0.05, gamma=0.95, gae_lambda=0.95
    )
    assert min(scores(algorithm, "Taxi-v4", 250_000, 200)) >= 7


@pytest.mark.slow
def test_the_inventory_example_beats_its_tuned_rule():
    example = runpy.run_path(str(ROOT / "examples/inventory.py"))
    rule = evaluate(example["best_rule"](), example["Shop"], 100).mean
    learned = [example["train"](seed).evaluate(100).mean for seed in SEEDS]
    print(rule, learned)
    assert min(learned) > 1.05 * rule > 0


@pytest.mark.slow
def test_the_example_of_an_outside_environment_learns():
    example = runpy.run_path(str(ROOT / "examples/outside_jax_env.py"))
    env = example["Docking"]()
    learned = [example["train"](env, env.Params(), seed).evaluate(50).mean for seed in SEEDS]
    print(learned)
    drifting = evaluate(lambda obs: 1, example["FromGymnax"](env, env.Params()), 50).mean
    assert min(learned) > -10 > -50 > drifting
