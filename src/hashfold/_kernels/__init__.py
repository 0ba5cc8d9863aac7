"""Typed fold kernels, a family to a module. They update states by group id, and know no key."""
