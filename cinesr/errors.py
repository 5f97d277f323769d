"""Errors that a user can act on."""


class CinesrError(Exception):
    """An expected failure, told in one plain sentence that names the cause and never a patient."""


class ModelError(CinesrError):
    """The weights or the device cannot be used."""


class FidelityError(CinesrError):
    """A result departs from what the scanner measured, so it must not be shown."""


class MismatchError(CinesrError):
    """A checkpoint was not trained for input like this."""
