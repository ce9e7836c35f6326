"""The way out for somebody who typed a flag that this command does not have."""

from collections.abc import Mapping

from matinee.algorithms import settings
from matinee.algorithms.catalogue import ALGORITHMS, algorithm_class
from matinee.errors import InputError, unknown

# Our flags, each with its abbreviations and its names in Stable-Baselines3, its Zoo, CleanRL and others.
_OTHER_NAMES = {
    "activation": "activation-fn",
    "actor-learning-rate": "actor-lr policy-lr pi-lr",
    "batch-size": "bs minibatch-size mini-batch-size num-minibatches",
    "buffer-size": "replay-size replay-buffer-size",
    "checkpoint-every": "save-freq checkpoint-freq save-interval",
    "clip-range": "clip clip-coef clip-eps clip-param clip-ratio",
    "ent-coef": "alpha autotune entropy-coef entropy-coeff entropy-cost",
    "env": "env-id env-name gym-id environment task",
    "env-kwargs": "env-args env-config",
    "episodes": "n n-episodes num-episodes n-eval-episodes eval-episodes",
    "eval-episodes": "n-eval-episodes num-eval-episodes",
    "eval-every": "eval-freq eval-frequency eval-interval",
    "frame-stack": "n-stack num-stack",
    "gae-lambda": "lam lambda gae",
    "gamma": "discount discount-factor discounting",
    "gradient-steps": "utd utd-ratio updates-per-step",
    "hidden": "net-arch policy-kwargs hid hidden-size hidden-sizes hidden-dim layers",
    "learning-rate": "lr q-lr policy-lr critic-lr anneal-lr",
    "learning-starts": "start-steps warmup warmup-steps update-after",
    "max-grad-norm": "grad-clip clip-grad",
    "n-envs": "num-envs envs",
    "n-epochs": "epochs num-epochs update-epochs ppo-epochs",
    "n-steps": "num-steps rollout-length rollout-steps unroll-length",
    "noise": "action-noise noise-type",
    "noise-std": "exploration-noise act-noise",
    "normalize-advantage": "norm-adv",
    "normalize-observations": "normalize norm-obs normalize-obs",
    "normalize-rewards": "norm-reward",
    "out": "o f output output-dir log-dir log-folder save-path exp-name run-name",
    "policy-delay": "policy-frequency policy-freq",
    "start-from": "i trained-agent load load-path",
    "steps": "n timesteps total-timesteps n-timesteps num-timesteps total-steps max-steps",
    "target-noise-clip": "noise-clip",
    "target-policy-noise": "policy-noise",
    "target-return": "reward-threshold",
    "tau": "polyak",
    "tensorboard": "tb tensorboard-log",
    "train-freq": "train-frequency update-every",
    "trials": "n-trials num-trials",
    "vf-coef": "value-coef value-loss-coef",
    "workers": "j jobs n-jobs n-workers num-workers",
    "wrappers": "wrapper env-wrapper",
}
# For these, the value that the user typed would mean something else after our flag.
_DIFFERENCES = {
    "anneal-lr": "It takes a schedule, such as linear:3e-4:0:1e6.",
    "num-minibatches": "It is the size of a minibatch, not their number.",
    "polyak": "It is 1 minus polyak.",
    "save-freq": "It is in seconds.",
    "checkpoint-freq": "It is in seconds.",
    "save-interval": "It is in seconds.",
}


def unknown_flag(word: str, flags: Mapping[str, bool], algorithm: str | None) -> InputError:
    """`flags` tells of each whether it is positional. `algorithm` is the one that the command names."""
    typed = word.lstrip("-").lower().replace("_", "-")
    meant = [typed, *(ours for ours, others in _OTHER_NAMES.items() if typed in others.split())]
    if not (ours := [f"--{name}" for name in meant if f"--{name}" in flags][:1]):
        for name in meant if algorithm else []:
            if owners := _algorithms_with(name):
                subject = "it" if name == typed else f"here that is --{name}, which"
                return InputError(
                    f"Unknown flag {word!r}: {subject} is a setting of {', '.join(owners)} only, so name "
                    f"{'one of them' if owners[1:] else 'that'} in place of {algorithm}."
                )
        ours = [flag for flag in flags if _abbreviates(typed, flag.removeprefix("--"))]
    if algorithm and typed in ("algo", "alg", "algorithm"):
        return InputError(f"Unknown flag {word!r}: the algorithm comes first, as in: matinee train ppo ENV.")
    if len(ours) == 1 and flags[ours[0]]:
        return InputError(f"Unknown flag {word!r}: give {ours[0][2:].upper()} with no flag before it.")
    named = [flag for flag, positional in flags.items() if not positional]
    if choices := " or ".join(repr(flag) for flag in ours if flag in named):
        return InputError(
            f"Unknown flag {word!r}: did you mean {choices}? {_DIFFERENCES.get(typed, '')}".strip()
        )
    return unknown("flag", word, named)


def _algorithms_with(name: str) -> list[str]:
    if name in ("network", "baseline"):  # these are code, which no algorithm has a flag for
        return []
    return [one for one in ALGORITHMS if name.replace("-", "_") in settings.hints(algorithm_class(one))]


def _abbreviates(typed: str, name: str) -> bool:
    """As `learn`, `learn-rate` and `lr` do `learning-rate`."""
    short, words = typed.split("-"), name.split("-")
    by_word = len(short) <= len(words) and all(map(str.startswith, words, short, strict=False))
    return len(typed) > 1 and (by_word or typed == "".join(word[0] for word in words))
