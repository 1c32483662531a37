"""The training loop and all that surrounds it: config, evaluation, files and logs."""

import sys

from refrl.runner._moved import Finder

sys.meta_path.insert(0, Finder())
