"""The steps of gpu_check, the most valuable first. A rehearsal has the same ones, made small."""

from dataclasses import dataclass

import catalog

from . import ROOT
from .steps import Benchmark, CommandLine, GoogleTests, PythonTests, SanitizedTests, Step

KERNEL_TESTS = "bin/kernel_test"
APPROXIMATIONS = "*EverySixteenBitValue*:*Approximate*"
# These always run on the CPU or in the simulator.
NOT_ON_THE_CARD = "*Cpu*:Counted/*:StreamedTraffic.*"
SANITIZED = "Hazard*:Schedule*:Matmul/*:Attention/*"
# So many fit in one call, even if each takes nearly as long as a stall.
SANITIZED_PER_PROCESS = 3
# The kernel tests spend minutes in NVRTC, on one core.
SHARDS = 8
# Others than CI's, so many in each shard.
FIRST_SEED, SEEDS = 1000, 25
# Streams, capture and the allocator: these are the tests that no machine without a card runs.
FIRST_PYTHON_TESTS = ("torch_cuda_test", "dlpack_test")
LONG_SUM, SMALL_LONG_SUM = ({"m": side, "n": side, "k": 8192} for side in (256, 16))
LONG_SUM_SCHEDULES = {"generated": "library=false,splits=1", "cuBLASLt": "library=true"}
# Of a copy's input, in KiB.
COPY_SIZES = [4**power for power in range(3, 10)]

NO_GRAPHS = {"CINN_LIKE_CUDA_GRAPHS": "0"}
NO_DEPENDENT_LAUNCH = {"CINN_LIKE_CUDA_DEPENDENT_LAUNCH": "0"}
LAUNCH_MODES = {
    "default": {},
    "no dependent launch": NO_DEPENDENT_LAUNCH,
    "no graphs": NO_GRAPHS,
    "plain launches": NO_GRAPHS | NO_DEPENDENT_LAUNCH,
}
# Steps run side by side.
FEW_THREADS = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}


@dataclass(frozen=True)
class Stage:
    steps: list[Step]
    # Checks run side by side. A timing has the machine to itself.
    side_by_side: bool = False
    # Its share of a call's time when it first runs, so that those after it get a turn too. A stage
    # without one waits until all before it have finished.
    share: float = 0


@dataclass(frozen=True)
class Planner:
    # In a rehearsal, how many of a step's tests or cases run, or 0 for all. Else nothing.
    sample: int | None

    @property
    def rehearsal(self) -> bool:
        return self.sample is not None

    def kernel_tests(self, mode: str) -> list[Step]:
        words = [KERNEL_TESTS, f"--gtest_filter=-{NOT_ON_THE_CARD}:{APPROXIMATIONS}"]
        return [
            GoogleTests(
                f"kernel_test {i + 1}/{SHARDS} ({mode})",
                words,
                LAUNCH_MODES[mode],
                sample=self.sample or 0,
                shard=(i, SHARDS),
            )
            for i in range(SHARDS)
        ]

    def contract_tests(self, mode: str) -> Step:
        words = ["bin/driver_contract_test", "--gtest_filter=*"]
        return GoogleTests(f"driver_contract_test ({mode})", words, LAUNCH_MODES[mode])

    def approximations(self) -> Step:
        words = [KERNEL_TESTS, f"--gtest_filter={APPROXIMATIONS}"]
        return GoogleTests("approximations", words, keeps_output=True, sample=self.sample or 0)

    def sanitized_tests(self, tool: str) -> list[Step]:
        # The simulated GPU makes such checks itself.
        sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1"]
        wrapper = [] if self.rehearsal else sanitizer
        return [
            SanitizedTests(
                f"{tool} {i + 1}/{SHARDS}",
                [*wrapper, KERNEL_TESTS, f"--gtest_filter={SANITIZED}"],
                needs=tuple(wrapper[:1]),
                sample=self.sample or 0,
                shard=(i, SHARDS),
                per_process=SANITIZED_PER_PROCESS,
            )
            for i in range(SHARDS)
        ]

    def python_tests(self, first: bool) -> list[Step]:
        """All that the bundle has. Of the command line's, only the cases for a GPU."""
        return [
            PythonTests(
                f"pytest {file.stem}",
                ["scripts/gpu/run_pytest.py", str(file.relative_to(ROOT))]
                + ["-kcuda"] * (file.parent.name != "python"),
                FEW_THREADS,
                sample=self.sample or 0,
            )
            for file in sorted(ROOT.glob("tests/**/*_test.py"))
            if (file.stem in FIRST_PYTHON_TESTS) == first
        ]

    def random_graphs(self) -> list[Step]:
        count = min(self.sample or SEEDS, SEEDS)
        flags = ["--devices=cuda", "--keep_going"] + ["--halvings=2"] * self.rehearsal
        return [
            Step(
                f"random_graphs from {first}",
                ["bin/random_graphs", f"--seeds={first}:{first + count}", *flags],
            )
            for first in range(FIRST_SEED, FIRST_SEED + SHARDS * SEEDS, SEEDS)
        ]

    @staticmethod
    def command_line(verb: str, model: str, dims: catalog.Dims, *flags: str) -> list[str]:
        sizes = [catalog.dims_flag(dims)] if dims else []
        return ["bin/cinn_like", verb, model, "--device=cuda", *sizes, *flags]

    def workloads(self) -> list[Step]:
        steps: list[Step] = []
        for name, small in catalog.SMALL_DIMS.items():
            # The evaluator would take too long over a full-size matmul.
            dims = small if self.rehearsal or name in catalog.MATMUL else {}
            words = self.command_line("run", f"examples/workloads/{name}.pbtxt", dims, "--check")
            inputs = (name, dims) if name in catalog.NEED_INPUT_FILES else None
            steps.append(CommandLine(f"run {name}", words, inputs=inputs))
        return steps

    def long_sums(self) -> list[Step]:
        """Tensor cores truncate as they add."""
        dims = SMALL_LONG_SUM if self.rehearsal else LONG_SUM
        words = self.command_line("run", "examples/layers/matmul.pbtxt", dims, "--check")
        return [
            CommandLine(f"long sum ({name})", [*words, f"--schedule=y:{schedule}"])
            for name, schedule in LONG_SUM_SCHEDULES.items()
        ]

    def copies(self) -> list[Step]:
        def words(kib: int) -> list[str]:
            elements = kib // 64 if self.rehearsal else kib * 1024 // 4
            return self.command_line("bench", "scripts/gpu/copy.pbtxt", {"elements": elements})

        return [CommandLine(f"copy {kib} KiB", words(kib)) for kib in COPY_SIZES]

    def launches(self) -> list[Step]:
        words = self.command_line("bench", "scripts/gpu/chain.pbtxt", {}, "--fusion=false")
        return [CommandLine(f"launches ({mode})", words, how) for mode, how in LAUNCH_MODES.items()]

    def cases(self, suites: str) -> list[str]:
        small = ["--small", f"--sample={self.sample}"] * self.rehearsal
        return [*(f"--suite={name}" for name in suites.split()), *small]

    def schedules(self, suites: str) -> Step:
        words = ["scripts/benchmarks/schedules.py", "--limit=240", *self.cases(suites)]
        name = f"schedules {suites}"
        return Benchmark(name, words + ["--most=2"] * self.rehearsal, results=name)

    def peers(self, suites: str, *without: str, needs: tuple[str, ...] = ()) -> Step:
        words = ["scripts/benchmarks/peers.py", "--device=cuda", "--budget=3600"]
        words += self.cases(suites) + [f"--without={peer}" for peer in without]
        name = f"peers {suites}" + (f" (without {', '.join(without)})" if without else "")
        return Benchmark(name, words, needs=needs, results=f"peers {suites}")

    def torch_speed(self, name: str, *cases: str) -> Step:
        # On a CPU, Inductor would take a minute before its first kernel.
        where = ["--only=cinn_like"] if self.rehearsal else ["--device=cuda"]
        words = ["scripts/benchmarks/torch_speed.py", *where, *cases]
        return Benchmark(f"torch_speed {name}", words, results="torch_speed")

    def stages(self) -> list[Stage]:
        first_checks = [
            Step("packages", ["scripts/gpu/packages.py"], keeps_output=True),
            self.contract_tests("default"),
            self.contract_tests("plain launches"),
            *self.long_sums(),
            self.approximations(),
            *self.kernel_tests("default"),
            *self.python_tests(first=True),
            *self.workloads(),
        ]
        later_checks = [*self.python_tests(first=False), *self.random_graphs()]
        last_checks = [
            *self.kernel_tests("plain launches"),
            *self.sanitized_tests("memcheck"),
            *self.sanitized_tests("racecheck"),
        ]
        matmuls, slow_peers = "fused matmul convolution", ("max-autotune", "jax")
        return [
            Stage(first_checks, side_by_side=True, share=0.22),
            Stage([*self.launches(), *self.copies()], share=0.08),
            Stage([self.schedules("rows")], share=0.12),
            Stage([self.peers("memory", *slow_peers)], share=0.22),
            Stage([self.peers(matmuls, *slow_peers)], share=0.16),
            Stage(later_checks, side_by_side=True, share=0.14),
            Stage([self.torch_speed("calls", "calls")], share=0.06),
            Stage([self.schedules(f"memory {matmuls}")]),
            Stage([self.peers("memory", "jax"), self.peers(matmuls, "jax")]),
            Stage([self.peers("memory", needs=("jax",))]),
            Stage([self.torch_speed("models", *["vit", "attention"] * self.rehearsal)]),
            Stage(last_checks, side_by_side=True),
            Stage([self.peers("decode quantised", *slow_peers)]),
            Stage([self.peers("rows", *slow_peers)]),
            Stage([self.peers("models", *slow_peers, needs=("onnxscript",))]),
        ]
