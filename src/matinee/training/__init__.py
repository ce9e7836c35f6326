"""The loop (collect, store, update) and what it needs: normalisers, replay and the two collectors."""
