"""The three branches: manifolds of captures, fitted to clean views or to augmented copies, and those of categories."""

from enum import IntEnum


class BranchId(IntEnum):
    """The index on every branch axis. Model files store arrays in this order."""

    CLEAN = 0
    AUGMENTED = 1
    CATEGORY = 2


CLEAN, AUGMENTED, CATEGORY = BranchId
