#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include "hlir/reference/primitives.h"

namespace cinn_like::reference {
namespace {

// Columns of a dot's right operand that are unpacked together, so that they stay in cache.
constexpr int64_t kPanelWidth = 64;

// Multiplies all the rows of `a`, of all batches, by the columns [column, column + width) of `b`.
template <typename T>
void DotPanel(const Strided& a, Strided b, int64_t column, int64_t width, Tensor& result) {
  // Unsigned, because integers wrap.
  using Sum = std::conditional_t<std::is_same_v<T, double>, double, uint64_t>;
  const int64_t m = a.axes.end()[-2].extent;
  const int64_t k = a.axes.back().extent;
  const int64_t n = std::exchange(b.axes.back().extent, width);
  b.offset += column * b.axes.back().stride;
  ForEachRange(result.size() / n, k * width, [&](int64_t begin, int64_t end) {
    Cursor left(a, begin * k);
    Cursor right(b, begin / m * k * width);
    std::vector<Sum> panel(k * width);
    for (int64_t row = begin; row < end; ++row) {
      if (row == begin || row % m == 0) {
        for (Sum& element : panel) element = right.Next<T>();
      }
      std::array<Sum, kPanelWidth> sums{};
      for (int64_t i = 0; i < k; ++i) {
        const Sum factor = left.Next<T>();
        for (int64_t j = 0; j < width; ++j) sums[j] += factor * panel[i * width + j];
      }
      for (int64_t j = 0; j < width; ++j) {
        Store(result, row * n + column + j, static_cast<T>(sums[j]));
      }
    }
  });
}

// Calls `change(row)` on each stretch along the last axis.
template <typename Change>
absl::StatusOr<Strided> ChangeRows(const Strided& value, const Change& change) {
  ASSIGN_OR_RETURN(Tensor result, Allocate(ComputeType(value.dtype()), value.shape()));
  std::vector<double> row(value.axes.back().extent);
  for (int64_t first = 0; first < result.size(); first += std::ssize(row)) {
    Cursor(value, first).Read(absl::MakeSpan(row));
    change(row);
    Store(result, first, absl::MakeConstSpan(row));
  }
  return Strided::RowMajor(std::move(result));
}

// The parts of words, along the last axis.
absl::StatusOr<Strided> Unpacked(const Strided& words, DType part) {
  ASSIGN_OR_RETURN(const Tensor dense, Materialize(words, op::Words::Of(part)));
  std::vector<int64_t> shape = dense.shape();
  shape.back() *= op::Words::kBytes / SizeOf(part);
  ASSIGN_OR_RETURN(Tensor parts, Tensor::FromBytes(part, shape, dense.bytes()));
  return Strided::RowMajor(std::move(parts));
}

// To nearest, with ties away from zero.
void RoundToTf32(std::vector<double>& row) {
  for (double& x : row) {
    if (std::isfinite(x))
      x = std::bit_cast<float>((std::bit_cast<uint32_t>(static_cast<float>(x)) + 0x1000) &
                               ~0x1fffU);
  }
}

}  // namespace

absl::StatusOr<Strided> Run(const op::Dot& dot, const Call& call) {
  ASSIGN_OR_RETURN(Tensor result, Allocate(call.dtype, call.shape));
  std::vector<Strided> operands = call.operands;
  for (size_t i = 0; dot.tf32 && i < operands.size(); ++i) {
    ASSIGN_OR_RETURN(operands[i], ChangeRows(operands[i], RoundToTf32));
  }
  if (dot.packing != op::Dot::kUnpacked) {
    ASSIGN_OR_RETURN(operands[0], Unpacked(operands[0], kPackings[dot.packing].left));
    std::swap(operands[1].axes.back(), operands[1].axes.end()[-2]);
    ASSIGN_OR_RETURN(operands[1], Unpacked(operands[1], kPackings[dot.packing].right));
    std::swap(operands[1].axes.back(), operands[1].axes.end()[-2]);
  }
  const auto dot_panel = IsFloat(call.dtype) ? DotPanel<double> : DotPanel<int64_t>;
  const int64_t n = call.shape.back();
  for (int64_t column = 0; column < n; column += kPanelWidth)
    dot_panel(operands[0], operands[1], column, std::min(kPanelWidth, n - column), result);
  return Strided::RowMajor(std::move(result));
}

}  // namespace cinn_like::reference
