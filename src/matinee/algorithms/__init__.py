"""The algorithms: frozen settings with a few pure functions. `catalogue` lists them."""
