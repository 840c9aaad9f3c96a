# By the number of their quern_status.
_STATUSES = {
    1: "invalid_argument",
    2: "bad_input",
    3: "unsupported",
    4: "invalid_state",
    5: "io_error",
    6: "out_of_memory",
    7: "out_of_resources",
    8: "context_overflow",
    9: "cancelled",
    10: "device_error",
}


class Error(Exception):
    """A failure of quern's. `status` names its kind, such as "context_overflow"."""

    status = "internal_error"


class InputError(Error, ValueError):
    """An argument, or a file that it names, is at fault."""

    status = "invalid_argument"


def error_for(status: int, message: bytes) -> Error:
    name = _STATUSES.get(status, Error.status)
    kind = InputError if name in ("invalid_argument", "bad_input", "context_overflow") else Error
    error = kind(message.decode(errors="replace"))
    error.status = name
    return error
