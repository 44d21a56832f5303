"""The errors that users can fix."""


class UserError(Exception):
    """Its text is the whole message: the cause, the value and the remedy. Commands exit with status 2."""


class ImageError(UserError):
    """One patient's scan or mask cannot be used. The other patients go on."""


class Absent(ImageError):
    """There is no such image at all, so a model may make one."""
