#include "cinn_like/cli/repeats.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/report.pb.h"

namespace cinn_like::cli {
namespace {

constexpr int kLongestRun = 512;
// Hiding fewer launches would save less than the note takes.
constexpr int kLeastHidden = 3;

// Equal numbers for launches that do the same.
std::vector<int> NumberAlike(const proto::Report& report) {
  std::vector<std::string> texts;
  for (const proto::LaunchReport& launch : report.launches())
    texts.push_back(absl::StrCat(launch.name(), launch.schedule(), launch.bytes_moved(),
                                 absl::StrJoin(launch.within(), "")));
  for (const proto::GroupReport& group : report.groups()) {
    if (group.launch() < 0 || group.launch() >= texts.size()) continue;
    for (const proto::OpReport& op : group.ops()) {
      if (!op.view()) absl::StrAppend(&texts[group.launch()], op.op(), op.type());
    }
  }
  absl::flat_hash_map<std::string, int> known;
  std::vector<int> numbers;
  numbers.reserve(texts.size());
  for (const std::string& text : texts)
    numbers.push_back(known.try_emplace(text, known.size()).first->second);
  return numbers;
}

int Hidden(const Repeat& repeat) { return repeat.length * (repeat.count - 1); }

// The repeat that hides the most of [begin, end).
Repeat Greatest(const std::vector<int>& numbers, int begin, int end) {
  Repeat best;
  for (int length = 1; length <= std::min(kLongestRun, (end - begin) / 2); ++length) {
    for (int first = begin, at = begin; at + length < end; ++at) {
      if (numbers[at] != numbers[at + length]) first = at + 1;
      const Repeat repeat{first, length, 1 + (at + 1 - first) / length};
      if (Hidden(repeat) > Hidden(best)) best = repeat;
    }
  }
  return best;
}

}  // namespace

std::vector<Repeat> FindRepeats(const proto::Report& report) {
  const std::vector<int> numbers = NumberAlike(report);
  std::vector<Repeat> repeats;
  std::vector<std::pair<int, int>> stretches = {{0, report.launches_size()}};
  while (!stretches.empty()) {
    const auto [begin, end] = stretches.back();
    stretches.pop_back();
    const Repeat repeat = Greatest(numbers, begin, end);
    if (Hidden(repeat) < kLeastHidden) continue;
    repeats.push_back(repeat);
    stretches.insert(stretches.end(), {{begin, repeat.first}, {repeat.end(), end}});
  }
  std::ranges::sort(repeats, {}, &Repeat::first);
  return repeats;
}

std::string FoldedRows(const proto::Report& report, absl::FunctionRef<std::string(int)> row) {
  std::string text;
  int next = 0;
  for (const Repeat& repeat : FindRepeats(report)) {
    while (next < repeat.first + repeat.length) text += row(next++);
    absl::StrAppend(&text, "      ... ", repeat.first + 1,
                    repeat.length > 1 ? absl::StrCat(" to ", next, " come ") : " comes ",
                    repeat.count, " times in a row, up to launch ", repeat.end(), "\n");
    next = repeat.end();
  }
  while (next < report.launches_size()) text += row(next++);
  return text;
}

}  // namespace cinn_like::cli
