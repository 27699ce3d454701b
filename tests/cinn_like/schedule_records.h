// Lets tests look inside targets and schedules, as only a back end otherwise does.
#pragma once

#include <ostream>

#include "absl/functional/function_ref.h"
#include "hlir/target.h"
#include "passes/schedule.h"

namespace cinn_like {

using cuda::Exchange;
using cuda::RowSchedule;
using cuda::Tiling;

// For a CPU, a card that has nothing.
inline Gpu CardOf(const Target& target) {
  return std::holds_alternative<Gpu>(target) ? std::get<Gpu>(target) : Gpu();
}

// A CPU stays as it is.
inline Target WithCard(Target target, absl::FunctionRef<void(Gpu&)> change) {
  if (auto* gpu = std::get_if<Gpu>(&target)) change(*gpu);
  return target;
}

inline const RowSchedule& RowsOf(const Schedule& schedule) {
  return std::get<RowSchedule>(schedule);
}
inline const Tiling& TilingOf(const Schedule& schedule) { return std::get<Tiling>(schedule); }
inline Tiling& TilingOf(Schedule& schedule) { return std::get<Tiling>(schedule); }

inline Exchange ExchangeOf(const Schedule& schedule) {
  return std::holds_alternative<RowSchedule>(schedule) ? RowsOf(schedule).exchange
                                                       : Exchange::kNone;
}

namespace cuda {

inline void PrintTo(const RowSchedule& schedule, std::ostream* out) { *out << schedule.ToString(); }
inline void PrintTo(const Tiling& tiling, std::ostream* out) { *out << tiling.ToString(); }

}  // namespace cuda
}  // namespace cinn_like
