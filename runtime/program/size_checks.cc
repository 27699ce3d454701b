#include "runtime/program/size_checks.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>

#include "absl/strings/str_join.h"
#include "hlir/expr.h"
#include "hlir/tensor.h"
#include "proto/program.pb.h"

namespace cinn_like {
namespace {

// How many sizes are tried on each side of one that does not fit.
constexpr int64_t kSearchRadius = 1024;
// A size that no real dimension passes, and at which formulas do not yet overflow.
constexpr int64_t kFarSize = int64_t{1} << 20;

bool Holds(const proto::SizeCheck& check, const Sizes& sizes) {
  return sizes.Find(check.slack()) >= 0;
}

const proto::SizeCheck* FirstBroken(const proto::Program& program, const Sizes& sizes) {
  for (const proto::SizeCheck& check : program.size_checks()) {
    if (!Holds(check, sizes)) return &check;
  }
  return nullptr;
}

// Looks for sizes that mend one check. They must also meet the other checks on the same dimensions,
// and break none that holds now.
class FitSearch {
 public:
  FitSearch(const proto::Program& program, const Sizes& sizes, const proto::SizeCheck& broken)
      : program_(program), sizes_(sizes), dimensions_(DimensionsOf(program, broken.slack())) {
    int formulas = 0;
    for (const proto::SizeCheck& check : program.size_checks()) {
      if (!Holds(check, sizes) &&
          !std::ranges::includes(dimensions_, DimensionsOf(program, check.slack())))
        continue;
      *part_.add_size_checks() = check;
      formulas = std::max(formulas, check.slack().formula());
    }
    part_.mutable_formulas()->Add(program.formulas().begin(),
                                  program.formulas().begin() + formulas);
  }

  const std::vector<int>& dimensions() const { return dimensions_; }

  // The nearest stretch of sizes that fit below the dimension's own, and the nearest above it. One
  // that has no end in sight ends at the end of int64.
  std::vector<Range> NearestFits(int index) const {
    const proto::Dimension& dimension = program_.dimensions(index);
    const int64_t now = *sizes_.dimensions()[index];
    const int64_t step = dimension.divisor();
    if (now < 0 || now > kMaxElements || step > kMaxElements) return {};
    std::set<int64_t> candidates = {1};
    for (int64_t i = -kSearchRadius; i <= kSearchRadius; ++i) candidates.insert(now + i * step);
    // A size that is needed and far away is that of another dimension, or follows from those.
    proto::Size formula;
    for (int number = 1; number <= part_.formulas_size(); ++number) {
      formula.set_formula(number);
      candidates.insert(sizes_.Find(formula).value_or(1));
    }
    std::vector<Range> fits;
    for (int64_t size : candidates) {
      if (!Fits(index, size)) continue;
      if (!fits.empty() && fits.back().max == size - step) {
        fits.back().max = size;
        continue;
      }
      if (!fits.empty() && fits.back().min > now) break;
      if (size < now) fits.clear();
      fits.push_back({size, size});
    }
    if (!fits.empty() && fits.back().max >= now + kSearchRadius * step &&
        fits.back().min < fits.back().max && Fits(index, (now + kFarSize) / step * step)) {
      fits.back().max = Range().max;
    }
    return fits;
  }

 private:
  // An empty tensor is no advice.
  bool Fits(int index, int64_t size) const {
    const proto::Dimension& dimension = program_.dimensions(index);
    if (size < std::max<int64_t>(dimension.min(), 1) || size > dimension.max() ||
        size % dimension.divisor() != 0)
      return false;
    std::vector<std::optional<int64_t>> values = sizes_.dimensions();
    values[index] = size;
    return FirstBroken(part_, Sizes(part_, std::move(values))) == nullptr;
  }

  const proto::Program& program_;
  const Sizes& sizes_;
  const std::vector<int> dimensions_;
  // The checks that count, and the formulas up to the last of theirs.
  proto::Program part_;
};

// Such as "axis 2 of input 'x'".
std::string PlaceOf(const proto::Program& program, int dimension) {
  for (const proto::TensorSpec& input : program.inputs()) {
    for (int axis = 0; axis < input.shape_size(); ++axis) {
      if (IsDimension(program, input.shape(axis), dimension))
        return absl::StrCat("axis ", axis, " of input '", input.name(), "'");
    }
  }
  return absl::StrCat("the dimension '", program.dimensions(dimension).name(), "'");
}

// Such as "3 to 4 and 7 or more".
std::string SizesInWords(const std::vector<Range>& fits, int64_t step) {
  const auto append = [](std::string* text, const Range& fit) {
    absl::StrAppend(text, fit.min);
    if (fit.max == Range().max) {
      absl::StrAppend(text, " or more");
    } else if (fit.max > fit.min) {
      absl::StrAppend(text, " to ", fit.max);
    }
  };
  return absl::StrCat(absl::StrJoin(fits, " and ", append),
                      step > 1 ? absl::StrCat(" in multiples of ", step) : "");
}

}  // namespace

absl::Status RunSizeChecks(const proto::Program& program, const Sizes& sizes) {
  constexpr size_t kMostDimensionsShown = 6;
  const proto::SizeCheck* broken = FirstBroken(program, sizes);
  if (broken == nullptr) return absl::OkStatus();
  const FitSearch search(program, sizes, *broken);
  std::vector<std::string> given, advice;
  for (int index : absl::MakeConstSpan(search.dimensions()).subspan(0, kMostDimensionsShown)) {
    const std::string place = PlaceOf(program, index);
    given.push_back(absl::StrCat("size ", *sizes.dimensions()[index], " on ", place));
    const std::vector<Range> fits = search.NearestFits(index);
    if (fits.empty()) continue;
    advice.push_back(SizesInWords(fits, program.dimensions(index).divisor()));
    if (search.dimensions().size() > 1) absl::StrAppend(&advice.back(), " on ", place);
  }
  return BadInput("node '", broken->node(), "' does not fit ",
                  given.empty() ? "its operands" : absl::StrJoin(given, " with "),
                  advice.empty() ? "; no size nearby fits" : "; the nearest sizes that fit are ",
                  absl::StrJoin(advice, ", or else "));
}

std::vector<std::optional<int64_t>> MovedToFit(const proto::Program& program, const Sizes& sizes,
                                               const std::vector<bool>& free) {
  Sizes moved = sizes;
  // Each round mends a check for good.
  while (const proto::SizeCheck* broken = FirstBroken(program, moved)) {
    const FitSearch search(program, moved, *broken);
    std::vector<std::optional<int64_t>> values = moved.dimensions();
    // The first inputs tend to be those that the others follow.
    for (auto index = search.dimensions().rbegin(); index != search.dimensions().rend(); ++index) {
      const std::vector<Range> fits =
          free[*index] ? search.NearestFits(*index) : std::vector<Range>();
      if (fits.empty()) continue;
      values[*index] = std::clamp(*values[*index], fits.back().min, fits.back().max);
      break;
    }
    if (values == moved.dimensions()) break;
    moved = Sizes(program, std::move(values));
  }
  return moved.dimensions();
}

std::vector<int> DimensionsOf(const proto::Program& program, const proto::Size& size) {
  std::vector<bool> used(size.formula() + 1);
  used[size.formula()] = true;
  std::set<int> dimensions;
  for (int number = size.formula(); number > 0; --number) {
    if (!used[number]) continue;
    const proto::Formula& formula = program.formulas(number - 1);
    used[formula.a().formula()] = used[formula.b().formula()] = true;
    if (formula.op() == proto::Formula::DIMENSION) dimensions.insert(formula.dimension());
  }
  return {dimensions.begin(), dimensions.end()};
}

}  // namespace cinn_like
