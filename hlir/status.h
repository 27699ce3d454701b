// Failure travels as absl::Status. CHECK is for our own bugs, and no input may reach one.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace cinn_like {

// An error in what the user gave us. The parts are joined as by absl::StrCat.
template <typename... Parts>
absl::Status BadInput(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Prefixes a failure's message with where it happened, as in "model.onnx: node 'add': ...".
inline absl::Status Within(absl::string_view place, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(place, ": ", status.message())};
}

}  // namespace cinn_like

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)

#define CINN_LIKE_PASTE_TOKENS(a, b) a##b
#define CINN_LIKE_PASTE(a, b) CINN_LIKE_PASTE_TOKENS(a, b)
#define CINN_LIKE_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                  \
  if (!result.ok()) return result.status();                    \
  target = *std::move(result)
#define ASSIGN_OR_RETURN(target, expression) \
  CINN_LIKE_ASSIGN_OR_RETURN(CINN_LIKE_PASTE(result_on_line_, __LINE__), target, expression)
