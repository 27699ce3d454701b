"""Importing this makes `import cinn_like` give the package of this checkout or GPU bundle.

If nothing is built, it leaves an installed package to be found.
"""

import os

import catalog

from harness import command

if catalog.default_binary().is_file():
    command.use_package_of(catalog.default_binary().resolve(), os.getenv("CINN_LIKE_LIBRARY"))
