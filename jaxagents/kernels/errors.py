"""The errors that a caller can fix. This module imports no JAX, so the command line starts fast."""

_MAX_MESSAGE_LENGTH = 1000


class InputError(ValueError):
    """Something that the caller gave is wrong. The command line prints it as one line."""

    def __str__(self) -> str:
        message, half = super().__str__(), _MAX_MESSAGE_LENGTH // 2
        if len(message) > _MAX_MESSAGE_LENGTH:  # it quotes a large value
            message = f"{message[:half]} ... {message[-half:]}"
        return message.replace("\r", "\\r").replace("\n", "\\n")


class UnsupportedOperationError(InputError):
    """A `lanewise` function uses a primitive or a dtype that the compiler does not support."""
