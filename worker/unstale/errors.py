"""Errors whose message is written for the user. Commands print them with no traceback."""


class Problem(Exception):
    """Something is wrong with the servers or with what is installed there. Exit status 1."""


class MapError(Problem):
    """The map or the environment is wrong. Exit status 2."""
