import shlex
import sys

import pytest

from matinee import PPO
from matinee.cli import flags, main, shell
from matinee.cli.environment import TrainingEnvFlags
from matinee.cli.plot import Options
from matinee.errors import InputError


@pytest.mark.parametrize(
    ("kind", "line", "expected"),
    [
        (TrainingEnvFlags, "--env-kwargs a=1 --env-kwargs b=2 c=3", {"env_kwargs": ["a=1", "b=2", "c=3"]}),
        (
            TrainingEnvFlags,
            "--eval_env_kwargs=a=1 --eval-env-kwargs=b=2",
            {"eval_env_kwargs": ["a=1", "b=2"]},
        ),
        (
            TrainingEnvFlags,
            "--wrappers A --frame-stack 2 Env --wrappers B --wrappers A",
            {"env": "Env", "wrappers": ["A", "B", "A"], "frame_stack": 2},
        ),
        (Options, "run --labels a --labels -1 --labels", {"dirs": ["run"], "labels": ["a", "-1"]}),
        (PPO, "--critic-keys a --gamma 1 --critic-keys b --gamma 0", {"critic_keys": ["a", "b"], "gamma": 0}),
    ],
)
def test_repeated_lists_add_up(kind, line, expected):
    assert flags.parse("matinee", "", {"group": kind}, line.split()) == [expected]


@pytest.mark.parametrize("line", ["--hidden 64 --hidden 32", "--convolutions 8,3,1 --convolutions 4,2,2"])
def test_layers_that_are_given_twice_are_refused(line):
    with pytest.raises(InputError, match=r"given twice.*give it once"):
        flags.parse("matinee", "", {"ppo": PPO}, line.split())


@pytest.mark.parametrize(
    ("line", "way_out"),
    [
        ("train ppo E --lr 1", "did you mean '--learning-rate'?"),
        ("train auto E -lr=1", "did you mean '--learning-rate'?"),
        ("train ppo E --learn-rate 1", "did you mean '--learning-rate'?"),
        ("train ppo E --total_timesteps 1", "did you mean '--steps'?"),
        ("train ppo E --n-timesteps 1", "did you mean '--steps'?"),
        ("train ppo E --num-envs 1", "did you mean '--n-envs'?"),
        ("train ppo E --num-steps 1", "did you mean '--n-steps'?"),
        ("train ppo E --net-arch 1", "did you mean '--hidden'?"),
        ("train ppo E --num-minibatches 4", "'--batch-size'? It is the size of a minibatch"),
        ("train ppo --env-id E", "give ENV with no flag"),
        ("train ppo E --algo sac", "the algorithm comes first"),
        ("train auto E --learning-starts 1", "of sac, td3, ddpg only, so name one of them in place of auto"),
        ("train ppo E --learning-starts 1", "of sac, td3, ddpg only, so name one of them in place of ppo"),
        ("tune sac E --clip-coef 1", "--clip-range, which is a setting of ppo only"),
        ("eval A --n-eval-episodes 1", "did you mean '--episodes'?"),
    ],
)
def test_an_unknown_flag_gets_the_way_out(line, way_out):
    with pytest.raises(SystemExit) as stopped:
        main(line.split())
    assert way_out in stopped.value.code


def test_a_posix_shell_gets_every_word_as_it_is(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    words = ["matinee", "my runs/a&b", "$HOME", "it's", "", "A(1)|%x%^"]
    assert shlex.split(shell.join(words)) == words


@pytest.mark.parametrize(
    ("word", "both"),
    [
        (r"C:\runs\ppo-1", r"C:\runs\ppo-1"),
        ("--env-kwargs", "--env-kwargs"),
        ("a=50%", "a=50%"),
        ("", '""'),
        (r"my runs\a", r'"my runs\a"'),
        ("my runs\\", r'"my runs\\"'),
        ("TimeLimit(50)", '"TimeLimit(50)"'),
        ("a='x&y|z^<>;,@#'", "\"a='x&y|z^<>;,@#'\""),
        ('a="x&y"', '"a=""x&y"""'),
        ("%PATH%", '%""PATH%'),
        (r"a b\%PATH%&", r'a" "b\%""PATH%"&"'),
        (r"runs\$HOME", r'runs"\$"HOME'),
    ],
)
@pytest.mark.parametrize("in_cmd", [True, False])
def test_one_spelling_serves_cmd_and_powershell(word, both, in_cmd, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setenv("PROMPT", "$P$G") if in_cmd else monkeypatch.delenv("PROMPT", raising=False)
    assert shell.join(["matinee", word]) == f"matinee {both}"


def test_where_no_spelling_serves_both_the_running_shell_gets_its_own(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setenv("PROMPT", "$P$G")
    assert shell.join(["a$(b)&"]) == 'a"$("b")&"'
    monkeypatch.delenv("PROMPT")
    assert shell.join(["a$(b)&"]) == '"a`$(b)&"'
