"""Typed fold kernels, a family to a module. A kernel updates states by group id and knows no key."""
