#include "runtime/compare.h"

#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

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

}  // namespace

double Tolerance(DType type) {
  constexpr std::array kFromF16ToF64 = {5e-3, 4e-2, 1e-5, 1e-12};
  return IsFloat(type) ? kFromF16ToF64[type - kF16] : 0;
}

Comparison Compare(const Tensor& actual, const Tensor& expected, const std::vector<bool>* mask,
                   DType precision) {
  const bool floats = IsFloat(actual.dtype()) && IsFloat(expected.dtype());
  if (actual.shape() != expected.shape() || (!floats && actual.dtype() != expected.dtype())) {
    return {.ratio = kInfinity,
            .description = absl::StrCat(actual.TypeString(), ", expected ", expected.TypeString())};
  }
  CHECK(mask == nullptr || std::ssize(*mask) == actual.size());
  if (actual == expected) return {};

  const auto other_rule = actual.dtype() == kI8 ? CompareInt8 : CompareExactly;
  const auto [ratio, position] = floats ? CompareFloats(actual, expected, mask, precision)
                                        : other_rule(actual, expected, mask);
  if (position < 0) return {};
  Comparison result = {ratio, position, actual.Get(position), expected.Get(position)};
  result.description = absl::StrCat("at ", FormatIndex(position, actual.shape()), ": ",
                                    Format(result.actual), ", expected ", Format(result.expected));
  if (std::isfinite(ratio)) {
    absl::StrAppendFormat(&result.description, " (%.3g times the allowance)", ratio);
  }
  return result;
}

}  // namespace cinn_like
