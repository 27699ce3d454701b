#include "cinn_like/cli/expected_outputs.h"

#include <algorithm>
#include <array>
#include <utility>

#include "hlir/reference/evaluate.h"
#include "hlir/reference/rounding.h"
#include "hlir/structure.h"

namespace cinn_like::cli {
namespace {

// A sample explains most of what rounding did, so several in a row that explain little show a
// fault.
constexpr int kMostIdleSamples = 6;
constexpr int kMostRoundingSamples = 16;

// For each integer node, whether it is a rounded float or a count. Any other may be an index, for
// which a value between two right ones is wrong.
std::vector<bool> IntegerAmounts(const Graph& graph) {
  using enum ScalarOp;
  constexpr std::array kKeepingAmounts = {kCopy, kCast, kAdd, kSub, kNeg, kAbs, kMin, kMax};
  std::vector<bool> amounts(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto* reduce = node.As<op::Reduce>();
    const bool keeps = node.Is<op::Reshape>() || node.Is<op::View>() || node.Is<op::Concat>() ||
                       (reduce != nullptr && reduce->combiner == Combiner::kSum) ||
                       std::ranges::any_of(kKeepingAmounts, [&](auto op) { return node.Is(op); });
    amounts[id] = keeps && std::ranges::any_of(node.operands, [&](NodeId operand) {
                    const DType type = graph[operand].type.dtype;
                    return amounts[operand] || IsFloat(type) || type == kBool;
                  });
  }
  return amounts;
}

}  // namespace

ExpectedOutputs::ExpectedOutputs(NamedTensors values, const Graph& run, const NamedTensors& inputs,
                                 Numerics numerics, DType precision, bool is_converted)
    : values_(std::move(values)),
      run_(run),
      inputs_(inputs),
      numerics_(numerics),
      precision_(precision),
      is_converted_(is_converted),
      spreads_(values_.size()) {}

absl::StatusOr<ExpectedOutputs> ExpectedOutputs::Of(const Graph& graph, const NamedTensors& inputs,
                                                    Numerics numerics, DType precision,
                                                    const Graph* converted) {
  ASSIGN_OR_RETURN(NamedTensors values, Evaluate(graph, inputs, numerics));
  return ExpectedOutputs(std::move(values), converted != nullptr ? *converted : graph, inputs,
                         numerics, precision, converted != nullptr);
}

Comparison ExpectedOutputs::Judge(size_t index, const Tensor& actual,
                                  const std::vector<bool>* mask) {
  const auto compare = [&] {
    return CompareWithSpread(actual, values_[index].tensor, spreads_[index], mask, precision_);
  };
  SpreadComparison latest = compare();
  for (int idle = 0;
       latest.outside > 0 && idle < kMostIdleSamples && samples_ < kMostRoundingSamples;) {
    SampleRounding();
    const int64_t before = std::exchange(latest, compare()).outside;
    idle = 4 * latest.outside > 3 * before ? idle + 1 : 0;
  }
  return latest.worst;
}

// An evaluation that fails explains nothing. A perturbed index may be out of range.
void ExpectedOutputs::SampleRounding() {
  if (samples_++ == 0) {
    const NamedTensors unperturbed =
        is_converted_ ? Evaluate(run_, inputs_, numerics_).value_or(NamedTensors()) : values_;
    const std::vector<bool> amounts = IntegerAmounts(run_);
    for (size_t i = 0; i < unperturbed.size(); ++i)
      spreads_[i] = RoundingSpread(unperturbed[i].tensor, amounts[PublicOutputs(run_)[i].node]);
  }
  for (const bool mirrored : {false, true}) {
    const Perturbation perturbation{static_cast<uint64_t>(samples_), mirrored, is_converted_};
    const absl::StatusOr<NamedTensors> sample =
        EvaluatePerturbed(run_, inputs_, numerics_, perturbation);
    for (size_t i = 0; sample.ok() && i < spreads_.size(); ++i)
      spreads_[i].Add((*sample)[i].tensor);
  }
}

}  // namespace cinn_like::cli
