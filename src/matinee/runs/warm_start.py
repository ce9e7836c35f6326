"""A new run's first weights, from a saved agent's networks and normalisers. Optimisers start afresh."""

from pathlib import Path

from matinee.algorithms import settings
from matinee.errors import FileError
from matinee.runs import agent_file, tensor_file
from matinee.runs.naming import Mismatch, from_named, to_named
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


def warm_weights(path: Path, program: Program, seed: int) -> Weights:
    """Whatever the saved agent lacks, such as a critic, is fresh."""
    path = path / agent_file.NAME if path.is_dir() else path
    header, saved = tensor_file.read(path, "agent", agent_file.VERSION)
    named, ours = to_named(program.fresh_weights(seed)), settings.to_data(program.algorithm)
    try:
        if ("buffer_size" in header["settings"]) != ("buffer_size" in ours):
            raise Mismatch("on-policy and off-policy algorithms have networks of another kind")
        for name in _MUST_AGREE:
            if name in ours and header["settings"].get(name, ours[name]) != ours[name]:
                raise Mismatch(f"it has {name}={header['settings'][name]!r}, not {ours[name]!r}")
        if _form(Spaces.from_json(header["spaces"])) != _form(program.spaces):
            raise Mismatch("its observations or actions have other shapes")
        taken = {n: saved[n] for n in named if n in saved and "optimizer" not in n and n != "learner.updates"}
        if not any(name.startswith("learner.policy") for name in taken):
            raise Mismatch("its policy is a network of another kind")
        return from_named(program.weight_shapes, named | taken)
    except Mismatch as error:
        raise FileError(f"Cannot start from {str(path)!r}: {error}.") from None


def _form(spaces: Spaces) -> list[object]:
    return [
        [(part.path, part.shape, part.is_box) for part in side.parts]
        for side in (spaces.observations, spaces.actions)
    ]
