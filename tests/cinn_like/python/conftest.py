"""Makes the package importable, by these tests and by the processes that they start."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]

if (ROOT / "REVISION").is_file():
    # A GPU bundle has it installed, with its library.
    package = ROOT / "python"
else:
    package = ROOT / "cinn_like/python"
    build = Path(os.environ["CINN_LIKE"]).resolve().parents[1]
    os.environ.setdefault("CINN_LIKE_LIBRARY", str(build / "lib/libcinn_like.so"))

sys.path.insert(0, str(package))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(package), os.getenv("PYTHONPATH")]))
