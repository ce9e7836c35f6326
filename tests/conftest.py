import jax
import pytest
from hypothesis import settings

from matinee.training import program

# A (B,) against a (B, 1) is this field's quietest bug, so no test may broadcast across ranks by accident.
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def compile_once(tmp_path_factory):
    """Most of the tests' time is compiling, and many compile the same."""
    program._MOST_PROGRAMS = 16
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
