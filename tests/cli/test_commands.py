import dataclasses
import shlex
from pathlib import Path

import pytest

import matinee
from matinee import PPO, Agent, Linear
from matinee.algorithms.catalogue import ALGORITHMS, algorithm_class
from matinee.cli import flags, main
from matinee.cli.environment import EnvFlags
from matinee.errors import FileError, InputError
from matinee.runs.plan import Plan
from matinee.runs.settings_file import RunSettings
from matinee.spaces.parts import Malformed
from tests import drift
from tests.drift import PPO_FLAGS, SMALL_PPO, Drift, same_weights

DRIFT = f"{drift.__file__}:Drift"
TRAIN = ["train", "ppo", DRIFT, *PPO_FLAGS]


def test_train_gives_what_python_gives_and_eval_repeats_its_score(cli):
    result = cli(*TRAIN, "--steps", "1.5e3", "--seed", 3, "--env-kwargs", "wind=0.01")
    agent = Agent(SMALL_PPO, lambda: Drift(wind=0.01), seed=3).learn(1500)
    assert (result["steps"], result["out"], result["reached_target"]) == (1500, "runs/ppo-Drift-1", None)
    assert result["steps_per_second"] == result["steps"] / result["seconds"]
    assert same_weights(matinee.load(result["out"]), agent)
    assert result["eval_return"] == agent.evaluate().mean == cli("eval", result["out"], DRIFT)["eval_return"]
    assert cli("eval", result["out"], DRIFT, "--env-kwargs", "wind=1")["eval_return"] != result["eval_return"]
    assert cli(*TRAIN, "--steps", 0, "--eval-episodes", 0)["out"] == "runs/ppo-Drift-2"


def test_a_target_stops_training_and_a_resumed_run_knows_it(cli):
    result = cli(*TRAIN, "--target-return", "-1e6")
    assert result["reached_target"] is True
    assert cli("resume", result["out"], DRIFT)["steps"] == result["steps"] < 50_000
    assert cli(*TRAIN, "--target-return", 1, "--steps", 75)["reached_target"] is False


def test_the_command_printed_at_a_time_limit_finishes_the_run(cli, capsys):
    env = [
        "--wrappers",
        "TimeLimit(max_episode_steps=30)",
        "--eval-env-kwargs",
        "wind=0.2",
        "--steps",
        "1500",
    ]
    whole = cli(*TRAIN, *env)
    main([*TRAIN, *env, "--time-limit", "1e-9", "--out", "it's; here"])
    command = shlex.split(capsys.readouterr().err.partition("To go on: matinee ")[2])
    assert cli(*command)["eval_return"] == whole["eval_return"]
    assert same_weights(matinee.load("it's; here"), matinee.load(whole["out"]))
    assert cli(*command, "--steps", 1800)["steps"] == 1800


def test_a_tuple_stays_a_tuple_in_evaluation_and_in_the_printed_command(cli, capsys):
    Path("maze.py").write_text(
        "from tests.drift import Drift\n"
        "def Maze(goal, wind=0.0):\n"
        "    assert goal == (3, 3)\n"
        "    return Drift(wind)\n"
    )
    env = ["maze.py:Maze", "--env-kwargs", "goal=(3,3)", "--eval-env-kwargs", "wind=0.2"]
    main(["train", "ppo", *env, *PPO_FLAGS, "--steps", "1500", "--time-limit", "1e-9"])
    command = shlex.split(capsys.readouterr().err.partition("To go on: matinee ")[2])
    assert cli(*command)["steps"] == 1500


@pytest.mark.parametrize("value", [(3, 3), {1: "wall"}, [{"at": (0, 1)}], {2}, len])
def test_an_argument_that_a_file_would_change_is_asked_for_again(value):
    saved = matinee.Environment("CartPole-v1", kwargs={"size": [9], "goal": value}).to_json()
    assert saved["kwargs"] == {"size": [9], "goal": "<code>"} and not saved["by_id"]
    with pytest.raises(InputError, match="goal could not be saved"):
        EnvFlags(env="CartPole-v1").environment(saved)


def test_a_config_repeats_a_run_and_flags_go_on_top(cli):
    first = cli(*TRAIN, "--steps", 300, "--seed", 2, "--env-kwargs", "wind=0.1", "trouble=None")["out"]
    again = cli("train", "--config", f"{first}/settings.toml", DRIFT)["out"]
    assert same_weights(matinee.load(first), matinee.load(again))
    changed = RunSettings.read(Path(cli("train", "ppo", DRIFT, "--config", first, "--steps", 75)["out"]))
    assert (changed.plan.steps, changed.seed, changed.env["kwargs"]) == (
        75,
        2,
        {"wind": 0.1, "trouble": None},
    )


def test_flags_go_on_top_of_a_preset(cli, monkeypatch):
    def stop(algorithm, env, **_):
        raise LookupError(algorithm, env.frame_stack)

    monkeypatch.setattr(matinee, "Agent", stop, raising=False)
    with pytest.raises(LookupError) as caught:
        cli("train", "ppo", "CartPole-v1", "--n-envs", PPO.n_envs, "--preset", "paper", "--frame-stack", 2)
    assert caught.value.args == (PPO.preset("paper", n_envs=PPO.n_envs), 2)


@pytest.mark.slow
def test_seeds_each_get_a_run_and_a_summary(cli):
    result = cli(*TRAIN, "--steps", 300, "--seeds", 2, "--seed", 4, "--out", "many")
    scores = [Agent(SMALL_PPO, Drift, seed=seed).learn(300).evaluate().mean for seed in (4, 5)]
    assert [run["eval_return"] for run in result["runs"]] == scores
    assert result["eval_return"] == pytest.approx(sum(scores) / 2)
    assert cli("resume", "many/seed-5", DRIFT, "--steps", 600)["steps"] == 600
    for open_run in (matinee.load, matinee.resume):
        with pytest.raises(FileError, match=r"a run of its own.*seed-"):
            open_run("many")


def test_seeds_on_a_cluster_are_reported_by_their_folders_here(cli, capsys, monkeypatch):
    def train_elsewhere(algorithm, env, steps, *, learn, out, **_):
        with Agent(algorithm, env, out="seed-0") as agent:
            learn(agent, steps)
        Path("seed-0").rename(out / "seed-0")

    monkeypatch.setattr(matinee, "train_seeds", train_elsewhere, raising=False)
    main([*TRAIN, "--seeds", "1", "--ray", "head:6379", "--time-limit", "1e-9", "--eval-episodes", "0"])
    out, err = capsys.readouterr()
    assert out.endswith(f"Saved in {Path('runs/ppo-Drift-1/seed-0')}\n")  # and no mean of no scores
    assert "To go on" in err and "--ray" not in err  # one PPO agent cannot use a cluster


@pytest.mark.parametrize(
    ("line", "value"),
    [("--tensorboard Env", True), ("Env --tensorboard", True), ("--tensorboard False Env", False)],
)
def test_a_switch_leaves_the_next_word_alone(line, value):
    given = flags.parse("matinee", "", {"environment": EnvFlags, "length": Plan}, line.split())
    assert given == [{"env": "Env"}, {"tensorboard": value}]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--hidden 64 32 --n-steps 1e3", {"hidden": (64, 32), "n_steps": 1000}),
        ("--hidden --normalize-observations False", {"hidden": (), "normalize_observations": False}),
        ("--max-grad-norm None --log-std-init -1", {"max_grad_norm": None, "log_std_init": -1}),
        ("--learning-rate=linear:3e-4:0:1e6", {"learning_rate": Linear(3e-4, 0, 10**6)}),
        ("--convolutions 8,3,1 4,2,2", {"convolutions": ((8, 3, 1), (4, 2, 2))}),
        ("--critic-keys 1 none --memory gru", {"critic_keys": ("1", "none"), "memory": "gru"}),
    ],
)
def test_flags_are_the_settings(line, expected):
    (given,) = flags.parse("matinee", "", {"ppo": PPO}, line.split())
    assert PPO(**given) == PPO(**expected)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_help_explains_every_setting_that_is_not_code(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["train", name, "--help"])
    kind, text = algorithm_class(name), "".join(capsys.readouterr().out.replace("│", "").split())
    for field in dataclasses.fields(kind):
        is_code = field.name in ("network", "baseline")
        assert (f"--{field.name.replace('_', '-')}" in text) != is_code
        assert "".join(flags._explanations(kind)[field.name].split()) in text or is_code


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("trian", "did you mean 'train'"),
        ("train pop CartPole-v1", "did you mean 'ppo'"),
        ("train ppo CartPol-v1", "did you mean 'CartPole-v1'"),
        ("train ppo", "Name an environment"),
        ("train --steps 5", "Name an algorithm"),
        ("train ppo CartPole-v1 --gama 1", "did you mean '--gamma'"),
        ("train ppo CartPole-v1 --gamma 2", "gamma must be a number at least 0 and at most 1, not 2"),
        ("train ppo CartPole-v1 --steps many", "steps must be a whole number"),
        ("train ppo CartPole-v1 --seed -1", "seed must be"),
        ("train ppo CartPole-v1 extra", "no use for 'extra'"),
        ("train ppo CartPole-v1 --preset papr", "did you mean 'paper'"),
        ("train ppo CartPole-v1 --env-kwargs gravity", "key=value"),
        ("train ppo CartPole-v1 --env-kwargs size=1", "takes no keyword argument 'size'"),
        ("train ppo CartPole-v1 --start-from nowhere", "There is no file 'nowhere'"),
        ("train td3 CartPole-v1", "TD3"),
        ("train --config nowhere.toml", "Cannot read 'nowhere.toml'"),
        ("eval", "Name an agent"),
        (f"eval {shlex.quote(__file__)}", "not a Matinee agent"),
        ("resume .", "not a run folder"),
    ],
)
def test_bad_input_gets_one_sentence_and_leaves_nothing(line, cause, cli):
    with pytest.raises(SystemExit) as stopped:
        cli(*shlex.split(line))
    assert cause in stopped.value.code
    assert stopped.value.code.endswith((".", "?"))
    assert "\n" not in stopped.value.code
    assert not list(Path().iterdir())


def test_a_fragment_becomes_a_sentence_and_the_users_exception_stays_itself(cli, monkeypatch):
    Path("broken.py").write_text("def Env():\n    return 1 / 0\n")
    with pytest.raises(ZeroDivisionError):
        cli("train", "ppo", "broken.py:Env")

    def fail(_):
        raise Malformed("the observation is NaN")

    monkeypatch.setattr("matinee.cli.eval.main", fail)
    with pytest.raises(SystemExit, match=r"^matinee: The observation is NaN\.$"):
        cli("eval")


@pytest.mark.parametrize(
    "table",
    [
        '[env]\nname = "trap.py:Env"',
        '[env]\nname = "trap:CartPole-v1"',
        '[env]\nname = "CartPole-v1"\nwrappers = ["trap.py:Env"]',
        '[env]\nname = "trap.py:Env"\nwrappers = ["TimeLimit(5)"]',
        '[env]\nname = "CartPole-v1"\n[eval_env]\nname = "trap.py:Env"',
        '[env]\nname = "CartPole-v1"\n[settings]\nnetwork = "<code>"',
    ],
)
def test_no_settings_file_makes_us_run_code(table, cli, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("trap.py").write_text("open('sprung', 'w').close()\nEnv = None\n")
    Path("settings.toml").write_text(f'algorithm = "ppo"\nsteps = 1\n{table}')
    for words in (["train", "--config", "settings.toml"], ["resume", "."]):
        with pytest.raises(SystemExit, match="code"):
            cli(*words)
    with pytest.raises(matinee.MatineeError, match="code"):
        matinee.resume(".")
    assert not Path("sprung").exists()
