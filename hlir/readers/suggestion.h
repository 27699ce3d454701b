// Pieces of the messages about words that a person typed.
#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace cinn_like {

// "; did you mean 'softmax'?", or nothing if none of `known` is close to `word`.
std::string Suggestion(absl::string_view word, absl::Span<const absl::string_view> known);

// `text` in quotes, cut short if it is long.
std::string Quoted(absl::string_view text);

}  // namespace cinn_like
