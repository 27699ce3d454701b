// The schedule of a group of dots on a CPU: how its results and its sums are cut into tiles.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"

namespace cinn_like {

struct CpuTiling {
  // A task takes m by n results, and k of each sum in one step.
  int m = 1, n = 1, k = 1;

  std::string ToString() const { return absl::StrCat("tiles ", m, " x ", n, " x ", k); }
  bool operator==(const CpuTiling&) const = default;
};

}  // namespace cinn_like
