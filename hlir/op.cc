#include "hlir/op.h"

#include <array>

#include "absl/strings/str_join.h"

namespace cinn_like {
namespace {

constexpr std::array<absl::string_view, 8> kCombinerNames = {
    "sum", "product", "max", "min", "argmax", "argmin", "moments", "max_and_exp_sum"};

}  // namespace

std::string ToString(const Shape& shape) {
  const auto format = [](std::string* out, Expr extent) { *out += extent.ToString(); };
  return absl::StrCat("[", absl::StrJoin(shape, ", ", format), "]");
}

std::optional<std::vector<int64_t>> StaticShape(const Shape& shape) {
  std::vector<int64_t> extents;
  for (Expr extent : shape) {
    if (!extent.is_constant()) return std::nullopt;
    extents.push_back(extent.value());
  }
  return extents;
}

std::string Type::ToString() const { return absl::StrCat(Name(dtype), cinn_like::ToString(shape)); }

absl::string_view Name(Combiner combiner) { return kCombinerNames[static_cast<int>(combiner)]; }

std::optional<Combiner> ParseCombiner(absl::string_view name) {
  for (size_t i = 0; i < kCombinerNames.size(); ++i) {
    if (kCombinerNames[i] == name) return static_cast<Combiner>(i);
  }
  return std::nullopt;
}

int FieldCount(Combiner combiner) {
  return combiner == Combiner::kMoments || combiner == Combiner::kMaxAndExpSum ? 2 : 1;
}

ScalarOp StepOf(Combiner combiner) {
  constexpr std::array kOps = {ScalarOp::kAdd, ScalarOp::kMul, ScalarOp::kMax, ScalarOp::kMin};
  return kOps.at(static_cast<int>(combiner));
}

std::string OpName(const Op& op) {
  constexpr std::array<absl::string_view, std::variant_size_v<Op>> kNames = {
      "parameter", "constant",       "iota", "map",  "reshape",   "view",          "concat",
      "gather",    "reduce",         "dot",  "scan", "sort_keys", "ragged_reduce", "scatter",
      "words",     "weighted_select"};
  if (const auto* map = std::get_if<op::Map>(&op)) return std::string(Info(map->op).name);
  if (const auto* reduce = std::get_if<op::Reduce>(&op)) {
    return absl::StrCat("reduce_", Name(reduce->combiner));
  }
  return std::string(kNames[op.index()]);
}

}  // namespace cinn_like
