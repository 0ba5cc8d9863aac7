"""The folds. Most go by a string, such as `"sum"`; those here take a parameter."""

from hashfold.folds.catalogue import quantile, std, top, var

__all__ = ["quantile", "std", "top", "var"]
