#include "cinn_like/generate/shared_kernels.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"

namespace cinn_like {
namespace {

class KernelSharing {
 public:
  KernelSharing(absl::Span<const std::optional<KernelPattern>> patterns,
                const std::vector<size_t>& numbers) {
    for (size_t number : numbers) {
      shared_.users.push_back({number});
      patterns_.push_back(&patterns[number].value());
    }
  }

  SharedKernel Run(const Backend& backend) && {
    size_t hole = 0;
    for (const char c : patterns_[0]->text)
      c == KernelPattern::kHole ? shared_.text += Spelling(hole++) : shared_.text += c;
    shared_.text.replace(shared_.text.find(KernelPattern::kPreamble), 1,
                         backend.ReadConstants(names_));
    return std::move(shared_);
  }

 private:
  // Numbers that are the same distance apart in all the kernels take one argument, so that the
  // addresses of an unrolled loop still differ by constants.
  std::string Spelling(size_t hole) {
    const int64_t first = patterns_[0]->numbers[hole];
    std::vector<int64_t> distances;
    distances.reserve(patterns_.size());
    for (const KernelPattern* pattern : patterns_)
      distances.push_back(pattern->numbers[hole] - first);
    if (std::ranges::all_of(distances, [](int64_t distance) { return distance == 0; }))
      return absl::StrCat(first);
    const auto [found, is_new] = arguments_.try_emplace(std::move(distances), names_.size());
    if (is_new) {
      names_.push_back(absl::StrCat("given", names_.size()));
      for (size_t i = 0; i < patterns_.size(); ++i)
        shared_.users[i].constants.push_back(patterns_[i]->numbers[hole]);
    }
    const std::string& name = names_[found->second];
    const int64_t beyond = first - shared_.users[0].constants[found->second];
    return beyond == 0 ? name
                       : absl::StrCat("(", name, beyond < 0 ? " - " : " + ", std::abs(beyond), ")");
  }

  std::vector<const KernelPattern*> patterns_;
  SharedKernel shared_;
  // By how each kernel's number differs from the first kernel's.
  std::map<std::vector<int64_t>, size_t> arguments_;
  std::vector<std::string> names_;
};

}  // namespace

std::vector<SharedKernel> ShareKernels(absl::Span<const std::optional<KernelPattern>> patterns,
                                       const Backend& backend) {
  std::map<absl::string_view, std::vector<size_t>> alike;
  for (size_t i = 0; i < patterns.size(); ++i) {
    if (const auto& pattern = patterns[i]) alike[pattern->text].push_back(i);
  }
  std::vector<SharedKernel> shared;
  for (const auto& [text, numbers] : alike) {
    if (numbers.size() > 1) shared.push_back(KernelSharing(patterns, numbers).Run(backend));
  }
  return shared;
}

}  // namespace cinn_like
