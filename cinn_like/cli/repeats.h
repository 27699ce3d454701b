// Finds a model's repeated layers in its launches, so that one can stand for all.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"

namespace cinn_like::proto {
class Report;
}  // namespace cinn_like::proto

namespace cinn_like::cli {

// From the launch `first`, `count` runs of `length` launches that have the same ops, types and
// schedules.
struct Repeat {
  int first = 0;
  int length = 0;
  int count = 0;

  int end() const { return first + length * count; }
};

// In order, and without overlaps.
std::vector<Repeat> FindRepeats(const proto::Report& report);

// The `row` of each launch, with only the first run of each repeat, and a note on the others.
std::string FoldedRows(const proto::Report& report, absl::FunctionRef<std::string(int)> row);

}  // namespace cinn_like::cli
