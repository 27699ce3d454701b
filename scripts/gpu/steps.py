"""The kinds of step. Each runs until a deadline, and says what a later call may go on from."""

import importlib.util
import json
import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

import catalog
from harness import cases, records

from .process import Deadline, Ending, execute
from .record import Fields, Record, Status

KEPT_CHARACTERS = 4000
STATUSES = {
    Ending.SUCCEEDED: Status.PASSED,
    Ending.FAILED: Status.FAILED,
    Ending.OUT_OF_TIME: Status.OUT_OF_TIME,
}
# GoogleTest's lines, which run_pytest.py prints too, and a benchmark for its failures.
TEST_EVENT = re.compile(r"^\[ *(RUN|OK|FAILED|SKIPPED) *\] (.*)$", re.MULTILINE)
OUTCOMES = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}
SANITIZER_PREFIX = "========="
# The first line of a report. Its other lines are indented.
SANITIZER_ERROR = re.compile(
    rf"^{SANITIZER_PREFIX} (?!COMPUTE-SANITIZER|\w+ SUMMARY|(?i:warn))\S", re.MULTILINE
)
# The tool has no other way to say this.
SANITIZER_REFUSAL = "Device not supported"
REPORTED = ("device", "median_us", "host_us", "floor_bytes", "checks")
REPORTED_OF_LAUNCHES = ("schedule", "ran_in_library", "estimated_us", "measured_us")


@dataclass(frozen=True)
class Attempt:
    """What a step is given to run with."""

    record: Record
    deadline: Deadline
    environment: dict[str, str]
    # An empty folder.
    scratch: Path
    # After this long without progress, a command is taken to hang.
    stall_s: float


@dataclass(frozen=True)
class Step:
    """A command that passes by its exit status."""

    name: str
    words: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    # Python modules and programs without which it is unavailable. Any other lack is a failure.
    needs: tuple[str, ...] = ()
    # What it prints is a finding even when it passes.
    keeps_output: bool = False

    def lacking(self) -> list[str]:
        return [n for n in self.needs if not (shutil.which(n) or importlib.util.find_spec(n))]

    def run(self, attempt: Attempt) -> Fields:
        """Returns its entry in the record."""
        return self.entry(*self.execute(attempt))

    def execute(self, attempt: Attempt, *more: str) -> tuple[Ending, str]:
        environment = attempt.environment | self.variables
        return execute([*self.command(), *more], environment, attempt.deadline, attempt.stall_s)

    def command(self) -> list[str]:
        return [sys.executable] * self.words[0].endswith(".py") + self.words

    def entry(self, ending: Ending, output: str) -> Fields:
        if not self.keeps_output:
            output = output[-KEPT_CHARACTERS:] if ending is Ending.FAILED else ""
        return {"status": STATUSES[ending], "output": output}


@dataclass(frozen=True)
class CommandLine(Step):
    """`cinn_like run` or `bench`. Its entry has a part of the report."""

    # The workload and the sizes for which to make inputs, where random ones would not do.
    inputs: tuple[str, catalog.Dims] | None = None

    def run(self, attempt: Attempt) -> Fields:
        path = attempt.scratch / "report.json"
        flags = [f"--report={path}"]
        if self.inputs:
            arrays = catalog.make_inputs(*self.inputs)
            flags.append(catalog.save_inputs(arrays, attempt.scratch / "inputs.npz"))
        ending, output = self.execute(attempt, *flags)
        entry = self.entry(ending, output)
        if ending is not Ending.OUT_OF_TIME and path.is_file():
            report = json.loads(path.read_text())
            entry["report"] = {key: report[key] for key in REPORTED}
            entry["report"]["launches"] = [
                {key: launch[key] for key in REPORTED_OF_LAUNCHES} for launch in report["launches"]
            ]
        return entry


@dataclass(frozen=True)
class Benchmark(Step):
    """A script with --output and --resume. Its results enter the record as they come.

    Its entry has the failures that it announced, in this call or an earlier one.
    """

    # Its key in the record. A later step with the same one adds to the results.
    results: str = ""

    def run(self, attempt: Attempt) -> Fields:
        path = attempt.scratch / "results.json"
        if (earlier := attempt.record.benchmark(self.results)) is not None:
            records.write(path, earlier)
        before = attempt.record.step(self.name)
        # If gpu_check is killed, the record still shows which step the results came from.
        attempt.record.set_step(self.name, before | {"status": Status.OUT_OF_TIME})
        seen = b""

        def take_results() -> bool:
            nonlocal seen
            if not path.is_file() or (text := path.read_bytes()) == seen:
                return False
            seen = text
            attempt.record.set_benchmark(self.results, json.loads(text))
            return True

        # It prints little before its end, and a peer's compiler may take minutes.
        ending, output = execute(
            [*self.command(), f"--output={path}", "--resume"],
            attempt.environment | self.variables,
            attempt.deadline,
            2 * attempt.stall_s,
            take_results,
        )
        take_results()
        announced = [text for event, text in TEST_EVENT.findall(output) if event == "FAILED"]
        if not (failures := list(dict.fromkeys([*before.get("failures", []), *announced]))):
            return self.entry(ending, output)
        status = Status.OUT_OF_TIME if ending is Ending.OUT_OF_TIME else Status.FAILED
        kept = before.get("output", "") + output[-KEPT_CHARACTERS:]
        return {"status": status, "failures": failures, "output": kept}


def outcomes_in(output: str, ending: Ending) -> dict[str, str]:
    """Of the tests up to the first that failed. One that was running at a crash has failed."""
    outcomes, running = {}, None
    for event, text in TEST_EVENT.findall(output):
        if event == "RUN":
            running = text
        elif running:
            outcomes[running], running = OUTCOMES[event], None
            if event == "FAILED":
                break
    return outcomes | ({running: "failed"} if running and ending is Ending.FAILED else {})


@dataclass(frozen=True)
class Tests(Step):
    """A program of tests. Its entry has each one's outcome, so none runs twice.

    A process stops at its first failure and a new one takes the rest, since after an illegal access
    they would all fail.
    """

    # Only so many of its tests, or 0 for all.
    sample: int = 0
    # The most tests that one process takes, if there is a limit.
    per_process: int | None = None

    def execute_others(self, attempt: Attempt, done: list[str]) -> tuple[Ending, str]:
        raise NotImplementedError

    def run(self, attempt: Attempt) -> Fields:
        earlier = attempt.record.step(self.name)
        tests, kept = dict(earlier.get("tests", {})), earlier.get("output", "")
        while True:
            ending, output = self.execute_others(attempt, list(tests))
            outcomes = outcomes_in(output, ending)
            has_stopped = ending is Ending.FAILED and "failed" in outcomes.values()
            may_be_more = ending is Ending.SUCCEEDED and self.per_process and outcomes
            tests |= outcomes
            kept += self.entry(ending, output)["output"]
            if not (has_stopped or may_be_more):
                break
        status = STATUSES[ending]
        if status is Status.PASSED and "failed" in tests.values():
            status = Status.FAILED
        elif status is Status.PASSED and "passed" not in tests.values():
            # PyTorch cannot use the simulated GPU, so a rehearsal skips the tests that need it to.
            is_expected = tests and attempt.record.is_rehearsal
            status, kept = Status.UNAVAILABLE if is_expected else Status.FAILED, "No test ran."
        return {"status": status, "tests": tests, "output": kept}


@dataclass(frozen=True)
class PythonTests(Tests):
    """Its words start with run_pytest.py."""

    def execute_others(self, attempt: Attempt, done: list[str]) -> tuple[Ending, str]:
        records.write(path := attempt.scratch / "done.json", done)
        return self.execute(attempt, f"--done={path}", f"--sample={self.sample}")


@dataclass(frozen=True)
class GoogleTests(Tests):
    """Its words end with the program and its filter."""

    # Its index, and how many there are.
    shard: tuple[int, int] = (0, 1)

    def execute_others(self, attempt: Attempt, done: list[str]) -> tuple[Ending, str]:
        listing = Step(self.name, self.words[-2:], self.variables)
        ending, output = listing.execute(attempt, "--gtest_list_tests")
        if ending is not Ending.SUCCEEDED:
            return ending, output
        names, suite = [], ""
        for indent, name in re.findall(r"^( *)(\S+)", output, re.MULTILINE):
            if indent:
                names.append(suite + name)
            else:
                suite = name
        index, count = self.shard
        own = cases.sample(names, self.sample * count)[index::count]
        if not (left := [name for name in own if name not in done][: self.per_process]):
            return Ending.SUCCEEDED, ""
        ending, output = self.execute(
            attempt, "--gtest_fail_fast", f"--gtest_filter={':'.join(left)}"
        )
        # After a failure it only lists the other tests as skipped.
        return ending, re.sub(r"(?s)(\n\[  FAILED  \][^\n]*\n).*", r"\1", output)


@dataclass(frozen=True)
class SanitizedTests(GoogleTests):
    """Under compute-sanitizer, which prints each error as it occurs.

    A test that is running at an error has failed. The others of a process that is cut short run
    again, since the tool has not given its verdict.
    """

    def execute_others(self, attempt: Attempt, done: list[str]) -> tuple[Ending, str]:
        ending, output = super().execute_others(attempt, done)
        if SANITIZER_REFUSAL in output:
            return Ending.FAILED, SANITIZER_REFUSAL
        if error := SANITIZER_ERROR.search(output):
            lines = output[error.start() :].splitlines(keepends=True)
            report = "".join(line for line in lines if line.startswith(SANITIZER_PREFIX))
            return Ending.FAILED, output[: error.start()] + report[:KEPT_CHARACTERS]
        return ending, "" if ending is Ending.OUT_OF_TIME else output

    def run(self, attempt: Attempt) -> Fields:
        entry = super().run(attempt)
        if SANITIZER_REFUSAL in entry["output"]:
            return {"status": Status.UNAVAILABLE, "output": "The sanitizer refuses this device."}
        return entry
