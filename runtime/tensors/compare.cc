#include "runtime/tensors/compare.h"

#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace cinn_like {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kInt8MismatchShare = 1e-3;

struct Worst {
  double ratio = 0;
  int64_t position = -1;

  void Update(double candidate, int64_t at) {
    if (candidate > ratio) *this = {candidate, at};
  }
};

// Reads a float tensor as doubles. Tensor::Get does too, several times more slowly.
class FloatReader {
 public:
  explicit FloatReader(const Tensor& tensor) : dtype_(tensor.dtype()), data_(tensor.data()) {}

  double operator[](int64_t position) const {
    if (dtype_ == kF16) return FromF16Bits(Load<uint16_t>(position));
    if (dtype_ == kBF16) return FromBF16Bits(Load<uint16_t>(position));
    if (IsFloat8(dtype_)) return Scalar::FromBits(dtype_, Load<uint8_t>(position)).ToDouble();
    return dtype_ == kF32 ? Load<float>(position) : Load<double>(position);
  }

 private:
  template <typename Element>
  Element Load(int64_t position) const {
    Element element;
    std::memcpy(&element, data_ + position * sizeof(Element), sizeof(Element));
    return element;
  }

  DType dtype_;
  const char* data_;
};

void ForEachPosition(int64_t size, const std::vector<bool>* mask, auto visit) {
  for (int64_t i = 0; i < size; ++i) {
    if (mask == nullptr || (*mask)[i]) visit(i);
  }
}

double RootMeanSquareOfFinite(const Tensor& tensor, const std::vector<bool>* mask) {
  const FloatReader values(tensor);
  // The square of a large float64 overflows a double, and an infinite allowance would pass
  // anything.
  long double squares = 0;
  int64_t count = 0;
  ForEachPosition(tensor.size(), mask, [&](int64_t i) {
    if (const double value = values[i]; std::isfinite(value)) {
      squares += static_cast<long double>(value) * value;
      ++count;
    }
  });
  return count > 0 ? static_cast<double>(std::sqrt(squares / count)) : 0;
}

Worst CompareFloats(const Tensor& actual, const Tensor& expected, const std::vector<bool>* mask,
                    DType precision) {
  const double tolerance = std::max(Tolerance(actual.dtype()), Tolerance(precision));
  const double least_allowance =
      tolerance * (RootMeanSquareOfFinite(expected, mask) + std::numeric_limits<float>::min());
  const FloatReader actual_values(actual), expected_values(expected);
  Worst worst;
  ForEachPosition(actual.size(), mask, [&](int64_t i) {
    const double got = actual_values[i], want = expected_values[i];
    if (std::isfinite(got) && std::isfinite(want)) {
      worst.Update(std::abs(got - want) / (tolerance * std::abs(want) + least_allowance), i);
    } else if (got != want && !(std::isnan(got) && std::isnan(want))) {
      worst.Update(kInfinity, i);
    }
  });
  return worst;
}

Worst CompareInt8(const Tensor& actual, const Tensor& expected, const std::vector<bool>* mask) {
  const auto* got = reinterpret_cast<const int8_t*>(actual.data());
  const auto* want = reinterpret_cast<const int8_t*>(expected.data());
  Worst worst;
  double compared = 0, mismatches = 0;
  ForEachPosition(actual.size(), mask, [&](int64_t i) {
    ++compared;
    mismatches += got[i] != want[i] ? 1 : 0;
    worst.Update(std::abs(got[i] - want[i]), i);
  });
  if (mismatches > 0) worst.Update(mismatches / compared / kInt8MismatchShare, worst.position);
  return worst;
}

Worst CompareExactly(const Tensor& actual, const Tensor& expected, const std::vector<bool>* mask) {
  const int width = SizeOf(actual.dtype());
  Worst worst;
  ForEachPosition(actual.size(), mask, [&](int64_t i) {
    if (std::memcmp(actual.data() + i * width, expected.data() + i * width, width) != 0) {
      worst.Update(kInfinity, i);
    }
  });
  return worst;
}

std::string Format(Scalar value) {
  if (value.type() == kF64) return absl::StrFormat("%.17g", value.ToDouble());
  if (IsFloat(value.type())) return absl::StrFormat("%.8g", value.ToDouble());
  return IsSigned(value.type()) ? absl::StrCat(value.ToInt()) : absl::StrCat(value.bits());
}

std::string FormatIndex(int64_t position, std::vector<int64_t> shape) {
  for (auto extent = shape.rbegin(); extent != shape.rend(); ++extent) {
    *extent = std::exchange(position, position / *extent) % *extent;
  }
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

std::optional<Comparison> CompareTypes(const Tensor& actual, const Tensor& expected) {
  const bool floats = IsFloat(actual.dtype()) && IsFloat(expected.dtype());
  if (actual.shape() == expected.shape() && (floats || actual.dtype() == expected.dtype()))
    return std::nullopt;
  return Comparison{
      .ratio = kInfinity,
      .description = absl::StrCat(actual.TypeString(), ", expected ", expected.TypeString())};
}

Comparison DescribeWorst(Worst worst, const Tensor& actual, const Tensor& expected) {
  const auto [ratio, position] = worst;
  if (position < 0) return {};
  Comparison result = {ratio, position, actual.Get(position), expected.Get(position)};
  result.description = absl::StrCat("at ", FormatIndex(position, actual.shape()), ": ",
                                    Format(result.actual), ", expected ", Format(result.expected));
  if (std::isfinite(ratio)) {
    absl::StrAppendFormat(&result.description, " (%.3g times the allowance)", ratio);
  }
  return result;
}

// A magnitude that is typical of the smaller elements. An element that is small by chance, as where
// a sum cancels, has the error of the larger ones. But by chance only about a share s of the
// elements lie below s times the scale. If far more do, they are small in their own right, and the
// scale is theirs.
double RobustScale(const Tensor& tensor, const std::vector<bool>* mask) {
  constexpr double kLeeway = 4;
  using Limits = std::numeric_limits<double>;
  constexpr int kLowestExponent = Limits::min_exponent - Limits::digits;
  struct Octave {
    double count = 0;
    long double squares = 0;
  };
  std::vector<Octave> octaves(Limits::max_exponent - kLowestExponent);
  const auto top_of = [](size_t i) {
    return std::ldexp(2.0, static_cast<int>(i) + kLowestExponent);
  };
  const FloatReader values(tensor);
  double zeros = 0;
  ForEachPosition(tensor.size(), mask, [&](int64_t i) {
    const double value = values[i];
    zeros += value == 0 ? 1 : 0;
    if (value == 0 || !std::isfinite(value)) return;
    Octave& octave = octaves[std::ilogb(value) - kLowestExponent];
    ++octave.count;
    octave.squares += static_cast<long double>(value) * value;
  });
  // Each round drops the outliers that the one before found.
  while (true) {
    Octave below;
    double least_top_per_element = kInfinity;
    for (size_t i = 0; i < octaves.size(); ++i) {
      below = {below.count + octaves[i].count, below.squares + octaves[i].squares};
      if (below.count > 0)
        least_top_per_element = std::min(least_top_per_element, top_of(i) / below.count);
    }
    if (below.count == 0) return 0;
    const double scale = kLeeway * least_top_per_element * below.count;
    const size_t before = octaves.size();
    while (top_of(octaves.size() - 1) > kLeeway * scale) octaves.pop_back();
    if (octaves.size() == before)
      return std::min(scale, static_cast<double>(std::sqrt(below.squares / (below.count + zeros))));
  }
}

// a - b. It is exact also where a double cannot tell two integers apart.
double Difference(const Tensor& a, const Tensor& b, int64_t position) {
  if (IsFloat(a.dtype())) return FloatReader(a)[position] - FloatReader(b)[position];
  const auto x = static_cast<uint64_t>(a.Get(position).ToInt());
  const auto y = static_cast<uint64_t>(b.Get(position).ToInt());
  const bool less = IsSigned(a.dtype()) ? static_cast<int64_t>(x) < static_cast<int64_t>(y) : x < y;
  return less ? -static_cast<double>(y - x) : static_cast<double>(x - y);
}

}  // namespace

double Tolerance(DType type) {
  constexpr std::array kFromF16ToF64 = {5e-3, 4e-2, 1e-5, 1e-12};
  return IsFloat(type) && !IsStorageType(type) ? kFromF16ToF64[type - kF16] : 0;
}

Comparison Compare(const Tensor& actual, const Tensor& expected, const std::vector<bool>* mask,
                   DType precision) {
  if (std::optional<Comparison> differing = CompareTypes(actual, expected)) return *differing;
  CHECK(mask == nullptr || std::ssize(*mask) == actual.size());
  if (actual == expected) return {};

  const auto other_rule = actual.dtype() == kI8 ? CompareInt8 : CompareExactly;
  return DescribeWorst(IsFloat(actual.dtype()) ? CompareFloats(actual, expected, mask, precision)
                                               : other_rule(actual, expected, mask),
                       actual, expected);
}

RoundingSpread::RoundingSpread(Tensor unperturbed, bool is_amount)
    : unperturbed_(std::move(unperturbed)),
      ranges_(is_amount || IsFloat(unperturbed_.dtype()) ? unperturbed_.size() : 0) {}

void RoundingSpread::Add(const Tensor& sample) {
  for (int64_t i = 0; i < unperturbed_.size(); ++i) {
    const double moved = Difference(sample, unperturbed_, i);
    if (moved == 0 || !std::isfinite(moved)) continue;
    if (ranges_.empty()) {
      changes_.emplace(i, sample.Get(i).ToInt());
    } else {
      ranges_[i] = {std::min(ranges_[i].low, moved), std::max(ranges_[i].high, moved)};
    }
  }
}

double RoundingSpread::Allowance(const Tensor& actual, const Tensor& expected, int64_t position,
                                 double slack) const {
  if (unperturbed_.size() == 0) return 0;
  const double error = Difference(actual, expected, position);
  if (ranges_.empty()) {
    const auto was_seen = [&](const Tensor& tensor) {
      return Difference(tensor, unperturbed_, position) == 0 ||
             changes_.contains(std::pair(position, tensor.Get(position).ToInt()));
    };
    return was_seen(actual) && was_seen(expected) ? std::abs(error) : 0;
  }
  const auto [low, high] = ranges_[position];
  // A few samples miss the extremes. With half the width, a float that took one step gets no
  // second.
  const double margin = IsFloat(actual.dtype()) ? (high - low) / 2 : 0;
  const double wanted = Difference(expected, unperturbed_, position);
  const double below = wanted - (low - margin), above = high + margin - wanted;
  return below >= -slack && above >= -slack ? std::max(error < 0 ? below : above, 0.0) : 0;
}

SpreadComparison CompareWithSpread(const Tensor& actual, const Tensor& expected,
                                   const RoundingSpread& spread, const std::vector<bool>* mask,
                                   DType precision) {
  if (std::optional<Comparison> differing = CompareTypes(actual, expected)) return {*differing};
  CHECK(mask == nullptr || std::ssize(*mask) == actual.size());
  if (actual == expected) return {};

  const bool floats = IsFloat(actual.dtype());
  const double tolerance = std::max(Tolerance(actual.dtype()), Tolerance(precision));
  // Near the bottom of a type's range, errors are no longer relative.
  const double bottom = actual.dtype() == kF16 || precision == kF16 ? 0x1p-14 : 0x1p-80;
  const double least_scale =
      (floats ? std::min(bottom, RootMeanSquareOfFinite(expected, mask)) : 0) +
      std::numeric_limits<float>::min();
  const double scale = floats ? RobustScale(expected, mask) : 0;
  // A few small elements among very many huge ones look like chance. So whatever the scale, half of
  // an element's digits must be right, unless its spread shows that it cancelled.
  const double most_share = std::sqrt(tolerance);
  const FloatReader actual_values(actual), expected_values(expected);
  Worst worst;
  int64_t outside = 0;
  bool spread_may_help = true;
  ForEachPosition(actual.size(), mask, [&](int64_t i) {
    double allowance = 0;
    double error = 0;
    if (!floats) {
      error = std::abs(Difference(actual, expected, i));
      if (error > 0) allowance = spread.Allowance(actual, expected, i, 0);
    } else if (const double got = actual_values[i], want = expected_values[i];
               std::isfinite(got) && std::isfinite(want)) {
      error = std::abs(got - want);
      const double own = tolerance * std::abs(want);
      const double lent = std::min(tolerance * scale, most_share * std::abs(want));
      allowance = own + std::max({lent, tolerance * least_scale,
                                  spread.Allowance(actual, expected, i, own)});
    } else if (got != want && !(std::isnan(got) && std::isnan(want))) {
      error = kInfinity;
      spread_may_help = false;
    }
    if (error > 0) worst.Update(error / allowance, i);
    outside += error > allowance ? 1 : 0;
  });
  return {DescribeWorst(worst, actual, expected), spread_may_help ? outside : 0};
}

}  // namespace cinn_like
