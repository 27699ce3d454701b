#include "cinn_like/cli/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <iostream>

#include "absl/strings/str_format.h"

namespace cinn_like::cli {
namespace {

constexpr std::chrono::milliseconds kPeriod(250);
constexpr absl::string_view kClearLine = "\r\033[K";

bool CanRedraw() {
  return isatty(STDERR_FILENO) == 1 && absl::NullSafeStringView(std::getenv("TERM")) != "dumb";
}

// A line that wraps could not be cleared.
size_t Columns() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressLine::ProgressLine(absl::string_view text) : text_(text) {
  if (CanRedraw()) drawer_ = std::jthread([this](const std::stop_token& stop) { Draw(stop); });
}

void ProgressLine::Show(absl::string_view text) {
  const std::lock_guard lock(mutex_);
  text_ = std::string(text);
}

void ProgressLine::Draw(const std::stop_token& stop) {
  const auto start = std::chrono::steady_clock::now();
  std::condition_variable_any alarm;
  std::unique_lock lock(mutex_);
  bool drawn = false;
  while (!alarm.wait_for(lock, stop, kPeriod, [&] { return stop.stop_requested(); })) {
    const std::chrono::duration<double> passed = std::chrono::steady_clock::now() - start;
    const std::string line = absl::StrFormat("%s (%.0f s)", text_, passed.count());
    std::cerr << kClearLine << line.substr(0, Columns() - 1);
    drawn = true;
  }
  if (drawn) std::cerr << kClearLine;
}

absl::Status WatchedSimulator::Launch(absl::Span<const KernelLaunch> launches) {
  ProgressLine progress("Simulating");
  all_counters_.clear();
  for (size_t i = 0; i < launches.size(); ++i) {
    progress.Show(absl::StrCat("Simulating launch ", i + 1, " of ", launches.size()));
    RETURN_IF_ERROR(Simulator::Launch(launches.subspan(i, 1)));
    all_counters_.push_back(counters().front());
  }
  return absl::OkStatus();
}

}  // namespace cinn_like::cli
