"""Environments: naming them, making copies, and stepping those into preallocated rows."""
