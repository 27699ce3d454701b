#include "hlir/readers/suggestion.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace cinn_like {
namespace {

constexpr size_t kLongestWord = 80;

size_t EditDistance(absl::string_view a, absl::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string Suggestion(absl::string_view word, absl::Span<const absl::string_view> known) {
  if (word.size() > kLongestWord) return "";
  const std::string typed = absl::AsciiStrToLower(word);
  // Ties go to the first in the alphabet, so that the order of `known` does not matter.
  std::vector<std::pair<size_t, absl::string_view>> close;
  for (absl::string_view candidate : known) {
    if (candidate.size() > kLongestWord) continue;
    const size_t distance = EditDistance(typed, absl::AsciiStrToLower(candidate));
    const bool abbreviated =
        std::min(typed.size(), candidate.size()) >= 3 &&
        (absl::StrContains(typed, candidate) || absl::StrContains(candidate, typed));
    if (abbreviated || distance <= (typed.size() + 1) / 3) close.emplace_back(distance, candidate);
  }
  if (close.empty()) return "";
  return absl::StrCat("; did you mean '", std::min_element(close.begin(), close.end())->second,
                      "'?");
}

std::string Quoted(absl::string_view text) {
  return absl::StrCat("'", text.substr(0, kLongestWord), text.size() > kLongestWord ? "...'" : "'");
}

}  // namespace cinn_like
