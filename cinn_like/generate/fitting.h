// One launch's search for a kernel that fits the GPU and does not spill.
#pragma once

#include <optional>

#include "cinn_like/generate/kernel_set.h"

namespace cinn_like {

class Fitting {
 public:
  // `chosen` is kept at the schedules of best().
  explicit Fitting(PlannedLaunch* chosen) : chosen_(chosen), trial_(*chosen) {}

  // What to build next.
  const PlannedLaunch& trial() const { return trial_; }
  // Says that the trial's kernel fits.
  void Offer(const BuiltLaunch& built);
  // Returns whether there is another trial that is worth building.
  bool MoveOn(const Backend& backend);

  // Among the kernels that fit, one whose `wgmma` is not serialised, and that spills least.
  const std::optional<BuiltLaunch>& best() const { return best_; }

 private:
  PlannedLaunch* chosen_;
  PlannedLaunch trial_;
  std::optional<BuiltLaunch> best_;
  int retries_ = 0;
};

}  // namespace cinn_like
