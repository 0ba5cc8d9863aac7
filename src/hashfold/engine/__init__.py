"""Folds batches of rows into groups: the choice of path, rounds, widening and the partial form."""
