#include "hlir/einsum.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "hlir/fitting_ops.h"
#include "hlir/index_ops.h"
#include "hlir/ops.h"
#include "hlir/size_requirements.h"

namespace cinn_like {
namespace {

constexpr size_t kMostOperands = 256;

// A tensor with a label for each axis. The axes under an ellipsis have the characters 1, 2, ...
// counting from the last, which come before every letter.
struct Labelled {
  Value value;
  std::string labels;

  Expr extent(char label) const { return value.shape()[labels.find(label)]; }
  Shape extents(absl::string_view chosen) const {
    Shape shape;
    for (char label : chosen) shape.push_back(extent(label));
    return shape;
  }
};

bool Has(absl::string_view labels, char label) { return absl::StrContains(labels, label); }
bool Failed(const Labelled& x) { return !x.value.builder().status().ok(); }

// Spells out the ellipsis of `term` as `count` axes. Nothing if the term is malformed.
std::optional<std::string> ParseTerm(absl::string_view term, int count) {
  const std::vector<std::string> parts = absl::StrSplit(term, "...");
  if (parts.size() > 2 || count < 0) return std::nullopt;
  for (const std::string& part : parts) {
    if (!std::ranges::all_of(part, absl::ascii_isalpha)) return std::nullopt;
  }
  std::string labels = parts[0];
  if (parts.size() == 1) return labels;
  for (int i = count; i > 0; --i) labels += static_cast<char>(i);
  return labels + parts[1];
}

// Without an arrow, the result has the ellipsis and the letters that come once, in order.
std::string ImplicitResult(const std::string& all, int ellipsis_axes) {
  std::string letters;
  for (char label : all) {
    if (absl::ascii_isalpha(label) && std::ranges::count(all, label) == 1) letters += label;
  }
  std::ranges::sort(letters);
  return *ParseTerm("...", ellipsis_axes) + letters;
}

// Takes the diagonal wherever a label comes twice.
Labelled Diagonal(Labelled x) {
  Builder& b = x.value.builder();
  for (int axis = x.value.rank() - 1; axis > 0 && !Failed(x); --axis) {
    const auto first = static_cast<int>(x.labels.find(x.labels[axis]));
    if (first == axis) continue;
    x.value = Fitted(x.value, axis, x.value.shape()[first]);
    if (Failed(x)) break;
    Shape shape = x.value.shape();
    if (shape[first] != shape[axis]) {
      return {b.Fail(BadInput("einsum: ", x.value.type().ToString(), " has no diagonal on axes ",
                              first, " and ", axis))};
    }
    shape[axis] = 1;
    const Value picked =
        GatherElements(x.value, BroadcastTo(Coordinate(b, shape, first), shape), axis);
    shape.erase(shape.begin() + axis);
    x.value = Reshape(picked, shape);
    x.labels.erase(axis, 1);
  }
  return x;
}

Labelled SumAllBut(const Labelled& x, absl::string_view kept) {
  std::vector<int64_t> axes;
  std::string labels;
  for (int axis = 0; axis < x.labels.size(); ++axis) {
    if (Has(kept, x.labels[axis])) {
      labels += x.labels[axis];
    } else {
      axes.push_back(axis);
    }
  }
  return {axes.empty() ? x.value : ReduceSum(x.value, axes), labels};
}

Value InOrder(const Labelled& x, absl::string_view order) {
  std::vector<int64_t> permutation;
  for (char label : order) permutation.push_back(static_cast<int64_t>(x.labels.find(label)));
  return Transpose(x.value, permutation);
}

// Gives each label one extent in both. An open axis stretches only if its label is `needed` later,
// since a dot that wraps around its own axis is slow.
void BroadcastTogether(Labelled& a, Labelled& b, absl::string_view needed) {
  for (size_t axis = 0; axis < a.labels.size() && !Failed(a); ++axis) {
    const size_t other = b.labels.find(a.labels[axis]);
    if (other == std::string::npos) continue;
    Shape left = a.value.shape();
    Shape right = b.value.shape();
    Builder& builder = a.value.builder();
    if (!Has(needed, a.labels[axis]) && left[axis] != 1 && right[other] != 1) {
      left[axis] = right[other] = SimplerExtent(left[axis], right[other]);
      a.value = Fitted(a.value, left);
      b.value = Fitted(b.value, right);
    } else {
      left[axis] = right[other] =
          BroadcastShapes(builder, {left[axis]}, {right[other]}).value_or(Shape{left[axis]})[0];
    }
    a.value = BroadcastTo(a.value, left);
    b.value = BroadcastTo(b.value, right);
  }
}

// Multiplies, and sums over each label that is not `needed` later. If it `widens`, the result is
// float32 and nothing is rounded to 16 bits, though a dot of two 16-bit factors takes them as such.
Labelled Contract(Labelled a, Labelled b, const std::string& needed, bool widens) {
  const auto wide = [&](Value x) { return widens && x.dtype() != kF32 ? Cast(x, kF32) : x; };
  const auto summed = [&](const Labelled& x, const std::string& kept) {
    const bool sums = x.labels.find_first_not_of(kept) != std::string::npos;
    return sums ? SumAllBut({wide(x.value), x.labels}, kept) : x;
  };
  a = summed(a, needed + b.labels);
  b = summed(b, needed + a.labels);
  BroadcastTogether(a, b, needed);
  if (Failed(a)) return a;
  std::string batch, rows, inner, columns;
  for (char label : a.labels)
    (!Has(b.labels, label) ? rows : Has(needed, label) ? batch : inner) += label;
  for (char label : b.labels) {
    if (!Has(a.labels, label)) columns += label;
  }
  const auto matrices = [&](const Labelled& x, const std::string& down, const std::string& across) {
    Shape shape = x.extents(batch);
    shape.push_back(Product(x.extents(down)));
    shape.push_back(Product(x.extents(across)));
    return Reshape(InOrder(x, batch + down + across), shape);
  };
  const Value left = matrices(a, rows, inner);
  const Value right = matrices(b, inner, columns);
  Shape shape = a.extents(batch + rows);
  for (Expr extent : b.extents(columns)) shape.push_back(extent);
  const bool stays_narrow = widens && left.dtype() != kF32 && right.dtype() != kF32;
  const Value product = inner.empty()  ? wide(left) * wide(right)
                        : stays_narrow ? wide(MatMul(left, right, {.sum = op::Dot::kUnrounded}))
                                       : MatMul(wide(left), wide(right));
  return {Reshape(product, shape), batch + rows + columns};
}

}  // namespace

Value Einsum(absl::string_view equation, const std::vector<Value>& operands) {
  Builder& b = operands.front().builder();
  const auto fail = [&](const auto&... cause) {
    return b.Fail(BadInput("einsum '", equation, "': ", cause...));
  };
  const std::string text = absl::StrReplaceAll(equation, {{" ", ""}});
  const std::vector<std::string> sides = absl::StrSplit(text, absl::MaxSplits("->", 1));
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  if (terms.size() != operands.size()) {
    return fail("has ", terms.size(), " terms for ", operands.size(), " operands");
  }
  if (terms.size() > kMostOperands) return fail("passes the limit of ", kMostOperands, " operands");
  std::vector<Labelled> factors;
  std::string all;
  int ellipsis_axes = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    const int rank = operands[i].rank();
    const int unnamed =
        rank - static_cast<int>(std::ranges::count_if(terms[i], absl::ascii_isalpha));
    const std::optional<std::string> labels = ParseTerm(terms[i], unnamed);
    if (!labels || labels->size() != rank) {
      return fail("'", terms[i], "' does not describe ", operands[i].type().ToString());
    }
    ellipsis_axes = std::max(ellipsis_axes, unnamed);
    all += *labels;
    factors.push_back(Diagonal({operands[i], *labels}));
  }
  const std::optional<std::string> result =
      sides.size() == 1 ? ImplicitResult(all, ellipsis_axes) : ParseTerm(sides[1], ellipsis_axes);
  if (!result || std::ranges::any_of(*result, [&](char label) {
        return !Has(all, label) || std::ranges::count(*result, label) > 1;
      })) {
    return fail("the result must have labels of the operands, each once");
  }
  // What one step hands to the next may be out of the range of 16 bits.
  const DType dtype = operands[0].dtype();
  const auto has_dtype = [&](Value x) { return x.dtype() == dtype; };
  const auto is_summed_alone = [&](char label) {
    const auto has = [&](const Labelled& x) { return Has(x.labels, label); };
    return !Has(*result, label) && std::ranges::count_if(factors, has) == 1;
  };
  const bool widens =
      IsNarrowFloat(dtype) && std::ranges::all_of(operands, has_dtype) &&
      (factors.size() > 2 || (factors.size() == 2 && std::ranges::any_of(all, is_summed_alone)));
  Labelled product = factors[0];
  for (size_t i = 1; i < factors.size(); ++i) {
    std::string needed = *result;
    for (size_t later = i + 1; later < factors.size(); ++later) needed += factors[later].labels;
    product = Contract(product, factors[i], needed, widens);
  }
  const Value y = InOrder(SumAllBut(product, *result), *result);
  return widens ? Cast(y, dtype) : y;
}

}  // namespace cinn_like
