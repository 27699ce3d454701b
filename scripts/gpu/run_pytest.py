"""Runs one file of Python tests for gpu_check, and reports each test in GoogleTest's words.

Arguments that it does not know go to pytest.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


class Progress:
    def __init__(self, done: list[str], sample: int) -> None:
        self.done, self.sample = done, sample
        self.outcome = "OK"
        # pytest captures standard output while a test runs.
        self.log = os.fdopen(os.dup(1), "w", buffering=1)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        def is_skipped(item: pytest.Item) -> bool:
            return any(mark.args[0] is True for mark in item.iter_markers("skipif"))

        if self.sample:
            # From the middle of each part, and from those that run on the GPU if there are any.
            able = [item for item in items if not is_skipped(item)] or items
            able = [item for item in able if "cuda" in item.name] or able
            count = min(self.sample, len(able))
            items[:] = [able[(2 * i + 1) * len(able) // (2 * count)] for i in range(count)]
        items[:] = [item for item in items if self.name(item.nodeid) not in self.done]

    @staticmethod
    def name(nodeid: str) -> str:
        return nodeid.partition("::")[2]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.outcome = "OK"
        print(f"\n[ RUN ] {self.name(nodeid)}", file=self.log)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed:
            self.outcome = report.outcome.upper()

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        print(f"\n[ {self.outcome} ] {self.name(nodeid)}", file=self.log)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--done", type=Path, help="a JSON list of the tests to leave out")
    parser.add_argument("--sample", type=int, default=0, help="only so many tests")
    args, others = parser.parse_known_args()
    # Neither this folder, the machine's plugins, nor a checkout around the bundle may take part.
    del sys.path[0]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    alone = ["-c", os.devnull, f"--rootdir={ROOT}", f"--confcutdir={ROOT}", "-pno:cacheprovider"]
    progress = Progress(json.loads(args.done.read_text()) if args.done else [], args.sample)
    status = pytest.main([*alone, "-xq", "--tb=short", "--disable-warnings", *others], [progress])
    return 0 if status == pytest.ExitCode.NO_TESTS_COLLECTED else status


if __name__ == "__main__":
    sys.exit(main())
