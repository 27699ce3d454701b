#include "hlir/readers/onnx/known_values.h"

#include <algorithm>
#include <utility>

#include "hlir/reference/evaluate.h"
#include "hlir/structure.h"

namespace cinn_like {
namespace {

using Numbers = std::vector<SymbolicNumber>;

// Far above any shape arithmetic, and small enough to evaluate at once.
constexpr int64_t kMostElements = 1 << 20;
constexpr int64_t kMostSymbolicElements = 1 << 10;
// For a whole model. Results are kept, so this bounds memory as well as time.
constexpr int64_t kMostSteps = 1 << 25;
constexpr int64_t kStepsPerSymbolicElement = 32;

// The elements that a node reads and writes, and a dot's multiplications. All are few enough.
int64_t StepsOf(const Node& node, const Graph& graph) {
  int64_t steps = node.type.elements().value();
  if (node.Is<op::Dot>()) steps *= graph[node.operands[0]].type.shape.back().value() + 1;
  for (NodeId operand : node.operands) steps += graph[operand].type.elements().value();
  return steps;
}

absl::Status OpenDimension(Expr extent) {
  return BadInput("it depends on ", extent.ToString(), ", which has no size; give it with --dims");
}

// `numbers` has one that is not constant.
absl::Status OpenDimension(const Numbers& numbers) {
  return OpenDimension(std::ranges::find_if_not(numbers, &SymbolicNumber::is_constant)->numerator);
}

absl::StatusOr<Tensor> EvaluateOp(const Node& node, const std::vector<Tensor>& values) {
  Graph step;
  std::vector<NodeId> operands;
  for (const Tensor& value : values) {
    ASSIGN_OR_RETURN(operands.emplace_back(), step.Add(op::Constant{value}, {}));
  }
  ASSIGN_OR_RETURN(const NodeId result, step.Add(node.op, operands, node.name));
  step.AddOutput("value", result);
  ASSIGN_OR_RETURN(const NamedTensors outputs, Evaluate(step, {}));
  return outputs[0].tensor;
}

std::optional<Numbers> MapNumbers(const Node& node, const std::vector<Numbers>& operands) {
  Numbers results;
  for (size_t i = 0; i < operands[0].size(); ++i) {
    Numbers arguments;
    for (const Numbers& operand : operands) arguments.push_back(operand[i]);
    const auto result = ApplySymbolically(node.As<op::Map>()->op, node.type.dtype, arguments);
    if (!result) return std::nullopt;
    results.push_back(*result);
  }
  return results;
}

// Shapes are lists, so only reductions to one element matter.
std::optional<Numbers> ReduceNumbers(const Node& node, const Numbers& operand) {
  const Combiner combiner = node.As<op::Reduce>()->combiner;
  if (combiner > Combiner::kMin || node.type.elements() != 1) return std::nullopt;
  std::optional<SymbolicNumber> total = operand[0];
  for (size_t i = 1; total && i < operand.size(); ++i) {
    total = ApplySymbolically(StepOf(combiner), node.type.dtype, {*total, operand[i]});
  }
  return total ? std::optional(Numbers{*total}) : std::nullopt;
}

absl::Status ExplainObstacle(const Node& obstacle) {
  if (const auto* input = obstacle.As<op::Parameter>()) {
    if (IsInnerName(input->name)) return BadInput("it depends on what '", obstacle.name, "' gives");
    return BadInput("it depends on the model's input '", input->name,
                    "'; give its value with --inputs");
  }
  for (Expr extent : obstacle.type.shape) {
    if (!extent.is_constant()) return OpenDimension(extent);
  }
  return BadInput("it depends on ", obstacle.type.ToString(), ", which is too large to evaluate");
}

}  // namespace

absl::StatusOr<Tensor> KnownValues::Of(NodeId id) {
  ASSIGN_OR_RETURN(const Known* known, Resolve(id));
  if (!known->numbers.empty()) return OpenDimension(known->numbers);
  return known->tensor;
}

absl::StatusOr<Shape> KnownValues::ExtentsOf(NodeId id) {
  RETURN_IF_ERROR(Resolve(id).status());
  const std::optional<Numbers> numbers = NumbersOf(id);
  Shape extents;
  for (const SymbolicNumber& number : numbers.value_or(Numbers{})) {
    if (number.is_whole()) extents.push_back(number.numerator);
  }
  if (numbers && extents.size() == numbers->size()) return extents;
  return BadInput("it is not a short list of whole numbers");
}

bool KnownValues::IsShapeArithmetic(NodeId id) {
  const Origin& origin = OriginOf(id);
  return origin.symbolic && !origin.obstacle;
}

std::optional<std::string> KnownValues::InputBehind(NodeId id) {
  const std::optional<NodeId> obstacle = OriginOf(id).obstacle;
  const auto* input = obstacle ? graph_[*obstacle].As<op::Parameter>() : nullptr;
  return input != nullptr && !IsInnerName(input->name) ? std::optional(input->name) : std::nullopt;
}

bool KnownValues::FollowsFromGivenInputs(NodeId id) {
  return InputBehind(id) && !OriginOf(id).needs_a_run;
}

const KnownValues::Origin& KnownValues::OriginOf(NodeId id) {
  static constexpr Origin kOfNoNode = {std::nullopt, false, true};
  if (id < 0) return kOfNoNode;
  for (auto next = static_cast<NodeId>(origins_.size()); next <= id; ++next) {
    const Node& node = graph_[next];
    Origin origin{.symbolic = node.Is<op::Iota>() && !node.As<op::Iota>()->start.is_constant()};
    for (NodeId operand : node.operands) {
      origin.symbolic |= origins_[operand].symbolic;
      origin.needs_a_run |= origins_[operand].needs_a_run;
      if (!origin.obstacle) origin.obstacle = origins_[operand].obstacle;
    }
    const int64_t most = origin.symbolic ? kMostSymbolicElements : kMostElements;
    const bool small = StaticShape(node.type.shape) && node.type.elements().value() <= most;
    if (!origin.obstacle && (node.Is<op::Parameter>() || !small)) origin.obstacle = next;
    const auto* input = node.As<op::Parameter>();
    origin.needs_a_run |=
        !small || node.Is<op::Dot>() || (input != nullptr && !given_.contains(input->name));
    origins_.push_back(origin);
  }
  return origins_[id];
}

absl::StatusOr<const KnownValues::Known*> KnownValues::Resolve(NodeId id) {
  if (id < 0) return BadInput("building it has failed");
  if (const std::optional<NodeId> obstacle = OriginOf(id).obstacle) {
    return ExplainObstacle(graph_[*obstacle]);
  }
  std::vector<NodeId> pending = {id};
  while (!pending.empty()) {
    const NodeId next = pending.back();
    const size_t waiting = pending.size();
    if (!values_.contains(next)) {
      for (NodeId operand : graph_[next].operands) {
        if (!values_.contains(operand)) pending.push_back(operand);
      }
      if (pending.size() > waiting) continue;
      values_.emplace(next, Compute(graph_[next]));
    }
    pending.pop_back();
  }
  const absl::StatusOr<Known>& known = values_.at(id);
  RETURN_IF_ERROR(known.status());
  return &*known;
}

absl::StatusOr<KnownValues::Known> KnownValues::Compute(const Node& node) {
  if (const auto* constant = node.As<op::Constant>()) return Known{constant->value};
  bool symbolic = node.Is<op::Iota>() && !node.As<op::Iota>()->start.is_constant();
  std::vector<Tensor> tensors;
  for (NodeId operand : node.operands) {
    const absl::StatusOr<Known>& known = values_.at(operand);
    RETURN_IF_ERROR(known.status());
    symbolic |= !known->numbers.empty();
    tensors.push_back(known->tensor);
  }
  steps_ += StepsOf(node, graph_) * (symbolic ? kStepsPerSymbolicElement : 1);
  if (steps_ > kMostSteps) {
    return BadInput("the model's arithmetic on shapes passes the limit of 2^25 steps");
  }
  if (!symbolic) {
    ASSIGN_OR_RETURN(Tensor tensor, EvaluateOp(node, tensors));
    return Known{std::move(tensor)};
  }
  ASSIGN_OR_RETURN(Numbers numbers, ComputeNumbers(node));
  if (!std::ranges::all_of(numbers, &SymbolicNumber::is_constant)) {
    return Known{.numbers = std::move(numbers)};
  }
  Tensor tensor(node.type.dtype, *StaticShape(node.type.shape));
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.Set(i, numbers[i].ToScalar(tensor.dtype()));
  return Known{std::move(tensor)};
}

absl::StatusOr<Numbers> KnownValues::ComputeNumbers(const Node& node) const {
  Numbers results;
  if (const auto* iota = node.As<op::Iota>()) {
    for (int64_t i = 0; i < iota->extent.value(); ++i) results.push_back({iota->start + i});
    return results;
  }
  const auto open = std::ranges::find_if(
      node.operands, [&](NodeId operand) { return !values_.at(operand)->numbers.empty(); });
  const absl::Status too_hard = OpenDimension(values_.at(*open)->numbers);
  std::vector<Numbers> operands;
  for (NodeId operand : node.operands) {
    std::optional<Numbers> numbers = NumbersOf(operand);
    if (!numbers) return too_hard;
    operands.push_back(*std::move(numbers));
  }
  if (node.Is<op::Map>() || node.Is<op::Reduce>()) {
    const std::optional<Numbers> computed =
        node.Is<op::Map>() ? MapNumbers(node, operands) : ReduceNumbers(node, operands[0]);
    if (!computed) return too_hard;
    return *computed;
  }
  const bool gathers = node.Is<op::Gather>() && values_.at(node.operands[1])->numbers.empty();
  if (!gathers && !node.Is<op::Reshape>() && !node.Is<op::View>() && !node.Is<op::Concat>()) {
    return too_hard;
  }
  // The op only moves elements, so the evaluator can move their positions in one table.
  Numbers table;
  std::vector<Tensor> positions;
  for (size_t i = 0; i < operands.size(); ++i) {
    Tensor& tensor =
        positions.emplace_back(kI64, *StaticShape(graph_[node.operands[i]].type.shape));
    for (int64_t j = 0; j < tensor.size(); ++j) {
      tensor.Set(j, Scalar::FromInt(kI64, std::ssize(table)));
      table.push_back(operands[i][j]);
    }
  }
  if (gathers) positions[1] = values_.at(node.operands[1])->tensor;
  ASSIGN_OR_RETURN(const Tensor moved, EvaluateOp(node, positions));
  for (int64_t i = 0; i < moved.size(); ++i) results.push_back(table[moved.Get(i).ToInt()]);
  return results;
}

std::optional<Numbers> KnownValues::NumbersOf(NodeId id) const {
  const Known& known = *values_.at(id);
  if (!known.numbers.empty()) return known.numbers;
  Numbers numbers;
  for (int64_t i = 0; i < known.tensor.size(); ++i) {
    const std::optional<SymbolicNumber> number = SymbolicNumber::From(known.tensor.Get(i));
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

}  // namespace cinn_like
