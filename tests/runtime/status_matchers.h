// Matchers for absl::Status and absl::StatusOr.
#pragma once

#include <gmock/gmock.h>

#include <string>

#include "absl/strings/match.h"
#include "hlir/status.h"

namespace cinn_like {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <typename Value>
const absl::Status& StatusOf(const absl::StatusOr<Value>& result) {
  return result.status();
}

MATCHER(Succeeds, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).ok();
}

MATCHER_P(FailsWith, text, "") {
  *result_listener << StatusOf(arg);
  return absl::StrContains(StatusOf(arg).message(), text);
}

}  // namespace cinn_like
