"""What can go wrong in a node, short of a bug."""

from cinesr.errors import CinesrError


class SettingsError(CinesrError):
    """A setting is unknown, malformed or unsafe."""


class UnavailableError(CinesrError):
    """The database, the broker or the disk cannot be used now; trying again may help."""


class OwnershipError(CinesrError):
    """The data folder or the database belongs to another service, or they do not go together."""


class SchemaError(CinesrError):
    """The database belongs to another release, or has not been made yet."""


class NoSchemaError(SchemaError):
    """The database has not been made yet."""


class NewerSchemaError(SchemaError):
    """A newer release has upgraded the database."""


class JobError(CinesrError):
    """The job cannot do what was asked of it."""


class UnknownJobError(JobError):
    """No job has that number."""


class UnknownStudyError(JobError):
    """No study has that number."""
