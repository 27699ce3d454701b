// Shows on a terminal what a long command is doing.
#pragma once

#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/string_view.h"
#include "runtime/sim/simulator.h"

namespace cinn_like::cli {

// While it lives, one line of standard error shows its text and the seconds that have passed. It
// shows nothing at first, so that a quick command does not flicker, and nothing off a terminal.
class ProgressLine {
 public:
  explicit ProgressLine(absl::string_view text);

  // Any thread may call this.
  void Show(absl::string_view text);

 private:
  void Draw(const std::stop_token& stop);

  std::mutex mutex_;
  std::string text_;
  std::jthread drawer_;
};

// A simulator that says which launch it is at.
class WatchedSimulator : public Simulator {
 public:
  using Simulator::Simulator;

  absl::Status Launch(absl::Span<const KernelLaunch> launches) override;
  // One entry for each launch that the last call completed.
  const std::vector<LaunchCounters>& all_counters() const { return all_counters_; }

 private:
  std::vector<LaunchCounters> all_counters_;
};

}  // namespace cinn_like::cli
