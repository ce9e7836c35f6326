import jax
from hypothesis import settings

# A (B,) against a (B, 1) is this field's quietest bug, so no test may broadcast across ranks by accident.
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
