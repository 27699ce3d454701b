// random_graphs: docs/testing.md describes it. Kernels run in child processes, so that a crash is a
// failure like any other.
#include <fcntl.h>
#include <gflags/gflags.h>
#include <glog/logging.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <functional>
#include <iostream>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tests/cinn_like/random/shrink.h"
#include "tests/cinn_like/random/trial.h"

DEFINE_string(seeds, "0:20", "FIRST:END, for the graphs from FIRST to below END, or one seed");
DEFINE_string(devices, "sim,cpu", "Some of sim, cpu, cuda and none");
DEFINE_string(plans, "0,1", "0 is the planner's own, and every other number a random plan");
DEFINE_string(folder, "", "Shrinks each failure, and writes it to this folder");
DEFINE_string(replay, "", "Takes the graph from STEM.pbtxt and STEM.0.npz, not from the seed");
DEFINE_string(kernels, "", "With --devices=none, only writes the kernels' sources to this folder");
DEFINE_int32(halvings, 0, "Starts each graph from sizes that are halved this often");
DEFINE_bool(keep_going, false, "Goes on after a failure");

namespace cinn_like::random {
namespace {

// A trial that takes this long hangs.
constexpr int kMostSeconds = 600;
// A smaller graph gets another random plan, so several are tried on it.
constexpr int kPlansWhileShrinking = 3;
constexpr int kMostTrialsWhileShrinking = 250;

// Where a child has got to, in memory that its parent shares.
struct Progress {
  uint64_t seed;
  size_t setup;
};

bool SucceedsInChild(const std::function<bool()>& work) {
  std::cout.flush();
  const pid_t child = fork();
  PCHECK(child >= 0);
  if (child == 0) {
    const bool succeeded = work();
    std::cout.flush();
    _exit(succeeded ? 0 : 1);
  }
  int status = 0;
  PCHECK(waitpid(child, &status, 0) == child);
  return status == 0;
}

bool Passes(const Case& tried, const Answers& answers, const Setup& setup, Tally& tally) {
  alarm(kMostSeconds);
  const absl::Status status = Try(tried, answers, setup, tally);
  if (!status.ok()) std::cout << status.message() << "\n";
  return status.ok();
}

bool Fails(const Case& tried, const Setup& setup, bool quietly) {
  return !SucceedsInChild([&] {
    for (int file : {STDOUT_FILENO, STDERR_FILENO}) {
      if (quietly) dup2(open("/dev/null", O_WRONLY), file);
    }
    Tally unused;
    return Passes(tried, AnswersTo(tried), setup, unused);
  });
}

std::string FlagsFor(const Setup& setup) {
  return absl::StrCat("--seeds=", setup.seed, " --devices=", setup.device, " --plans=", setup.plan,
                      FLAGS_halvings > 0 ? absl::StrCat(" --halvings=", FLAGS_halvings) : "");
}

Case CaseFor(uint64_t seed) {
  return FLAGS_replay.empty() ? RandomCase(seed, FLAGS_halvings) : ReadCase(FLAGS_replay).value();
}

void ShrinkAndSave(Setup setup) {
  int trials = 0;
  const auto still_fails = [&](const Case& smaller) {
    Setup other = setup;
    for (int i = 0; i < (setup.plan == 0 ? 1 : kPlansWhileShrinking); ++i, ++other.plan) {
      if (++trials > kMostTrialsWhileShrinking || !Fails(smaller, other, true)) continue;
      setup = other;
      return true;
    }
    return false;
  };
  Case failing = CaseFor(setup.seed);
  for (int halvings = 4; halvings > FLAGS_halvings && FLAGS_replay.empty(); --halvings) {
    if (Case smaller = RandomCase(setup.seed, halvings); still_fails(smaller)) {
      failing = std::move(smaller);
      break;
    }
  }
  failing = Shrink(std::move(failing), still_fails);
  std::filesystem::create_directories(FLAGS_folder);
  const std::string stem = absl::StrCat(FLAGS_folder, "/", setup.seed);
  const absl::Status saved = WriteCase(failing, stem);
  CHECK(saved.ok()) << saved;
  std::cout << "It shrinks to --replay=" << stem << " " << FlagsFor(setup) << "\n"
            << ToString(failing.graph);
  Fails(failing, setup, /*quietly=*/false);
}

bool PassFrom(Progress& progress, uint64_t end, std::vector<Setup> setups) {
  const uint64_t first = progress.seed;
  Tally tally;
  for (; progress.seed < end; ++progress.seed) {
    progress.setup = 0;
    const Case tried = CaseFor(progress.seed);
    const Answers answers = FLAGS_kernels.empty() ? AnswersTo(tried) : Answers();
    // Or else a generator of ill-formed graphs would pass everything.
    CHECK(answers.empty() || answers[0].ok() || !FLAGS_replay.empty() ||
          absl::StrContains(answers[0].status().message(), "is out of range"))
        << answers[0].status();
    for (; progress.setup < setups.size(); ++progress.setup) {
      setups[progress.setup].seed = progress.seed;
      if (!Passes(tried, answers, setups[progress.setup], tally)) return false;
    }
    if ((progress.seed + 1) % 100 == 0) std::cerr << "Up to seed " << progress.seed << "\n";
  }
  std::cout << end - first << " graphs in a row passed, with these groups:\n";
  for (const auto& [sort, count] : tally) std::cout << "  " << count << " " << sort << "\n";
  return true;
}

int Main() {
  const std::pair<std::string, std::string> ends = absl::StrSplit(FLAGS_seeds, ':');
  uint64_t first = 0, end = 0;
  bool valid = absl::SimpleAtoi(ends.first, &first) &&
               (ends.second.empty() || (absl::SimpleAtoi(ends.second, &end) && end > first));
  end = std::max(end, first + 1);
  std::vector<Setup> setups;
  for (absl::string_view device : absl::StrSplit(FLAGS_devices, ',')) {
    for (absl::string_view plan : absl::StrSplit(FLAGS_plans, ',')) {
      Setup& setup =
          setups.emplace_back(Setup{.device = std::string(device), .kernel_folder = FLAGS_kernels});
      valid &= absl::SimpleAtoi(plan, &setup.plan) &&
               (device == "sim" || device == "cpu" || device == "cuda" || device == "none");
    }
  }
  if (!valid) {
    std::cerr << "--seeds, --devices or --plans is malformed: see --helpshort\n";
    return 2;
  }

  void* shared =
      mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  PCHECK(shared != MAP_FAILED);
  Progress& progress = *new (shared) Progress{first, 0};
  int failures = 0;
  while (progress.seed < end && !SucceedsInChild([&] { return PassFrom(progress, end, setups); })) {
    ++failures;
    Setup setup = setups[progress.setup];
    setup.seed = progress.seed++;
    std::cout << "FAILED: " << FlagsFor(setup) << "\n";
    if (!FLAGS_folder.empty()) SucceedsInChild([&] { return ShrinkAndSave(setup), true; });
    if (!FLAGS_keep_going) break;
  }
  return failures > 0 ? 1 : 0;
}

}  // namespace
}  // namespace cinn_like::random

int main(int argc, char** argv) {
  gflags::SetUsageMessage("Holds random graphs under random plans against the evaluator.");
  gflags::ParseCommandLineFlags(&argc, &argv, /*remove_flags=*/true);
  return cinn_like::random::Main();
}
