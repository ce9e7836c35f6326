"""A new run's first weights, from a saved agent's networks and normalisers. Optimisers start afresh."""

from pathlib import Path

import numpy as np

from matinee.algorithms import settings
from matinee.envs.wrappers import Statistics
from matinee.errors import FileError
from matinee.runs import agent_file, migrations, tensor_file
from matinee.runs.naming import Mismatch, from_named, taken_from, to_named
from matinee.spaces import Spaces
from matinee.training.program import Program, Weights

# With another value, the same weights would be another policy.
_MUST_AGREE = (
    "activation",
    "normalize_observations",
    "memory",
    "shared_torso",
    "critic_keys",
    "hidden",
    "convolutions",
    "network",
)


def warm_start(path: Path, program: Program, seed: int) -> tuple[Program, Weights, Statistics]:
    """The program holds observations as the saved agent did. What that lacks, such as a critic, is new."""
    path = path / agent_file.NAME if path.is_dir() else path
    header, saved = tensor_file.read(path, "agent", agent_file.VERSION)
    migrations.upgrade(header, saved)
    ours, spaces = settings.to_data(program.algorithm), Spaces.from_json(header["spaces"])
    try:
        if ("buffer_size" in header["settings"]) != ("buffer_size" in ours):
            raise Mismatch("on-policy and off-policy algorithms have networks of another kind")
        for name in _MUST_AGREE:
            if name in ours and header["settings"].get(name, ours[name]) != ours[name]:
                raise Mismatch(f"it has {name}={header['settings'][name]!r}, not {ours[name]!r}")
        if _form(spaces) != _form(program.spaces):
            raise Mismatch("its observations or actions have other shapes")
        program = Program.of(program.algorithm, program.spaces.held_as(spaces))
        named = to_named(program.fresh_weights(seed))
        taken = {n: saved[n] for n in named if n in saved and "optimizer" not in n and n != "learner.updates"}
        if not any(name.startswith("learner.policy") for name in taken):
            raise Mismatch("its policy is a network of another kind")
        if any(np.isnan(array).any() for array in taken.values()):
            raise Mismatch("its training had diverged")
        return (
            program,
            from_named(program.weight_shapes, named | taken),
            taken_from(agent_file.WRAPPERS, saved),
        )
    except Mismatch as error:
        raise FileError(f"Cannot start from {str(path)!r}: {error}.") from None


def _form(spaces: Spaces) -> list[object]:
    return [
        [(part.path, part.shape, part.is_box) for part in side.parts]
        for side in (spaces.observations.given, spaces.actions)
    ]
