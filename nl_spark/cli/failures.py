"""Why a job can fail, and the exit code that tells a scheduler which it was."""

from nl_spark.errors import InputError


class NotConvergedError(Exception):
    """A solve stopped at its limit, so its result is not published."""


class SetupError(Exception):
    """The machine lacks something that the job needs."""


class ConflictError(Exception):
    """Another run has published to the same output, and its result stands."""

    def __init__(self, output: object) -> None:
        super().__init__(f"another run has published to {output} meanwhile: run again")


BAD_INPUT = 2  # As for a wrong flag. Python itself exits with 1 on an unexpected error.
EXIT_CODES: dict[type[Exception], int] = {
    InputError: BAD_INPUT,
    NotConvergedError: 3,
    SetupError: 4,
    ConflictError: 5,
}
