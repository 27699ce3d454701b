#include "cinn_like/generate/fitting.h"

#include <algorithm>
#include <utility>

#include "proto/program.pb.h"
#include "runtime/jit/jit.h"

namespace cinn_like {
namespace {

// A kernel that spills is run as it is once this many other schedules have spilled too, or if the
// next is estimated to be this many times slower.
constexpr int kMostRetriesForSpills = 4;
constexpr double kSpillPenalty = 2;

// Drops the first schedule of the part that needs the most registers and has another.
bool TakeNextSchedule(PlannedLaunch& launch) {
  ScheduledGroup* hungriest = nullptr;
  const auto registers = [](const ScheduledGroup& part) {
    return part.schedules.front().estimate.registers;
  };
  for (ScheduledGroup& part : launch) {
    if (part.schedules.size() > 1 &&
        (hungriest == nullptr || registers(part) > registers(*hungriest)))
      hungriest = &part;
  }
  if (hungriest != nullptr) hungriest->schedules.erase(hungriest->schedules.begin());
  return hungriest != nullptr;
}

// The lesser, the better.
std::pair<bool, int64_t> FlawsOf(const BuiltLaunch& built) {
  return {IsSerialised(*built.code), built.code->spill_bytes()};
}

}  // namespace

void Fitting::Offer(const BuiltLaunch& built) {
  if (best_ && FlawsOf(*best_) <= FlawsOf(built)) return;
  best_ = built;
  if (retries_ > 0) *chosen_ = trial_;
}

bool Fitting::MoveOn(const Backend& backend) {
  const int retry = retries_++;
  if (!best_) return TakeNextSchedule(trial_);
  if (FlawsOf(*best_) == std::pair<bool, int64_t>() || retry >= kMostRetriesForSpills) return false;
  const bool changed = (retry == 0 && backend.AvoidSpills(trial_[0].schedules[0].schedule)) ||
                       TakeNextSchedule(trial_);
  return changed && EstimatedMicroseconds(trial_) < kSpillPenalty * EstimatedMicroseconds(*chosen_);
}

}  // namespace cinn_like
