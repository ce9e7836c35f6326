"""The algorithms: frozen settings with a few pure functions. `catalogue` names them without importing them."""
