"""How a step says that it cannot be tried, which is no fault of the environment."""


class Skipped(Exception):
    pass
