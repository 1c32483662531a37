"""The training loop and all that surrounds it: config, evaluation, files and logs."""

import refrl._moved  # noqa: F401
