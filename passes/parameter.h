// What the records of schedules share, so that users can read and set their fields.
#pragma once

#include <bit>

#include "absl/types/span.h"
#include "hlir/status.h"

namespace cinn_like {

// Each record has ForEachParameter(visit), which calls visit(name, field, freedom), and for an enum
// also gives the words for its values. A parameter that decides the form of a kernel is not free:
// it only chooses among the proposed schedules.
enum class Freedom : bool { kChosen, kFree };
using Words = absl::Span<const absl::string_view>;

// A free parameter as a user has set it. It may always keep the value that was proposed.
struct Parameter {
  absl::string_view name;
  int64_t value;
  int64_t proposed;

  absl::Status Fixed() const {
    if (value == proposed) return absl::OkStatus();
    return BadInput(name, "=", value, ": in this schedule it can only be ", proposed);
  }
  absl::Status PowerOfTwo(int64_t least, int64_t most) const {
    if (least >= most || value == proposed) return Fixed();
    if (value >= least && value <= most && std::has_single_bit<uint64_t>(value))
      return absl::OkStatus();
    return BadInput(name, "=", value, ": it must be a power of two from ", least, " to ", most);
  }
  absl::Status Multiple(int64_t unit, int64_t least, int64_t most) const {
    if (least >= most || value == proposed) return Fixed();
    if (value >= least && value <= most && value % unit == 0) return absl::OkStatus();
    return BadInput(name, "=", value, ": it must be ",
                    unit > 1 ? absl::StrCat("a multiple of ", unit, " ") : "", "from ", least,
                    " to ", most);
  }
};
// For a function that has records named `edited` and `proposed`.
#define PARAMETER(field) (Parameter{#field, edited.field, proposed.field})

}  // namespace cinn_like
