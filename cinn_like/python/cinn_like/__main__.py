"""The `cinn_like` command of an installed wheel."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores this signal, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin/cinn_like", ["cinn_like", *sys.argv[1:]])


if __name__ == "__main__":
    main()
