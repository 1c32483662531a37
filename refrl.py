"""Makes the checkout importable as the package `refrl`, with nothing installed."""

from pathlib import Path

__path__ = [str(Path(__file__).resolve().parent)]

from refrl.__init__ import __getattr__  # noqa: F401
