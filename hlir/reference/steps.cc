#include "hlir/reference/steps.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "hlir/cancellation.h"
#include "hlir/expr_sizes.h"
#include "hlir/resize.h"
#include "hlir/structure.h"

namespace cinn_like {
namespace {

using Tensors = std::vector<Tensor>;
using EvaluatePart =
    absl::FunctionRef<absl::StatusOr<NamedTensors>(const Graph&, const NamedTensors&)>;

class StepRunner {
 public:
  explicit StepRunner(EvaluatePart evaluate) : evaluate_(evaluate) {}

  absl::StatusOr<Tensors> Run(const Block& block, const Tensors& arguments) {
    Assign(block.parameters, arguments, block.bindings);
    for (const Step& step : block.steps) {
      const absl::StatusOr<Tensors> results = Run(step, Find(step.operands));
      if (!results.ok() && step.name.empty()) return results.status();
      RETURN_IF_ERROR(Within(absl::StrCat("node '", step.name, "'"), results.status()));
      if (step.kind != Step::kReadSizes) Assign(step.results, *results, step.bindings);
    }
    return Find(block.results);
  }

 private:
  void Assign(const std::vector<std::string>& names, const Tensors& tensors,
              const std::vector<SizeBinding>& bindings) {
    for (size_t i = 0; i < names.size(); ++i) values_[names[i]] = tensors[i];
    for (const auto& [value, axis, symbol] : bindings)
      sizes_[symbol] = values_[value].shape()[axis];
  }

  Tensors Find(const std::vector<std::string>& names) const {
    Tensors tensors;
    for (const std::string& name : names) tensors.push_back(values_.at(name));
    return tensors;
  }

  Substitution Known() const {
    Substitution known;
    for (const auto& [symbol, size] : sizes_) known.Replace(symbol, size);
    return known;
  }
  Expr At(Expr size) const { return Known()(ForHost(size)); }

  absl::StatusOr<Tensors> Run(const Step& step, const Tensors& operands) {
    switch (step.kind) {
      case Step::kCompute:
        return Compute(step.graph, operands);
      case Step::kCheck:
        for (const auto& [node, slack] : step.checks) {
          if (!ProvablyAtMost(0, At(slack)))
            return BadInput("node '", node, "': its operands' sizes do not fit");
        }
        return Tensors();
      case Step::kReadSizes:
        for (const auto& [value, index, symbol] : step.bindings) {
          const int64_t read = operands[0].Get(index).ToInt();
          RETURN_IF_ERROR(CheckComputedSize(read, symbol.range().min, symbol.range().max));
          sizes_[symbol] = read;
        }
        return Tensors();
      case Step::kBranch:
        return Run(step.bodies[operands[0].Get(0).ToInt() != 0 ? 0 : 1], {});
      case Step::kLoop:
        return RunLoop(step, operands);
      case Step::kDraw:
        return Tensors{Tensor::FromScalar(Scalar::FromInt(kI64, draws_++))};
      case Step::kCall:
        return BadInput("the reference evaluator cannot call the function '", step.function, "'");
      default:
        return BadInput(step.function);
    }
  }

  absl::StatusOr<Tensors> Compute(const Graph& part, const Tensors& operands) const {
    Substitution known = Known();
    ASSIGN_OR_RETURN(const Graph sized,
                     WithSizes(part, [&](Expr size) { return known(ForHost(size)); }));
    NamedTensors inputs;
    for (NodeId id : sized.inputs())
      inputs.push_back({sized[id].As<op::Parameter>()->name, operands[inputs.size()]});
    ASSIGN_OR_RETURN(const NamedTensors outputs, evaluate_(sized, inputs));
    Tensors results;
    for (const NamedTensor& output : outputs) results.push_back(output.tensor);
    return results;
  }

  absl::StatusOr<Tensors> RunLoop(const Step& loop, Tensors carried) {
    const int64_t most = loop.trips ? At(*loop.trips).hint() : INT64_MAX;
    std::vector<Tensors> stacks(loop.results.size() - carried.size());
    for (int64_t trip = 0; trip < most && (!loop.has_condition || carried[0].Get(0).ToInt() != 0);
         ++trip) {
      Checkpoint();
      ASSIGN_OR_RETURN(Tensors results, Run(loop.bodies[0], carried));
      for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(results[carried.size() + i]);
      results.resize(carried.size());
      carried = std::move(results);
    }
    for (const SizeBinding& binding : loop.bindings) sizes_[binding.symbol] = 0;
    for (const Tensors& items : stacks) {
      const Type& type = loop.types[carried.size()];
      std::vector<int64_t> shape = {std::ssize(items)};
      for (int axis = 1; axis < type.rank(); ++axis)
        shape.push_back(items.empty() ? At(type.shape[axis]).hint() : items[0].shape()[axis - 1]);
      std::string bytes;
      for (const Tensor& item : items) {
        if (item.shape() != items[0].shape())
          return BadInput("it cannot stack ", item.TypeString(), " on ", items[0].TypeString());
        bytes.append(item.data(), item.byte_size());
      }
      ASSIGN_OR_RETURN(carried.emplace_back(), Tensor::FromBytes(type.dtype, shape, bytes));
    }
    return carried;
  }

  const EvaluatePart evaluate_;
  absl::flat_hash_map<std::string, Tensor> values_;
  absl::flat_hash_map<Expr, int64_t> sizes_;
  int64_t draws_ = 0;
};

}  // namespace

absl::StatusOr<NamedTensors> RunSteps(const Graph& graph, const NamedTensors& inputs,
                                      EvaluatePart evaluate) {
  const Block root = SplitAtSteps(graph);
  Tensors arguments;
  for (const std::string& name : root.parameters) {
    const auto given = std::ranges::find(inputs, name, &NamedTensor::name);
    if (given == inputs.end()) return BadInput("input '", name, "' is missing");
    arguments.push_back(given->tensor);
  }
  ASSIGN_OR_RETURN(const Tensors results, StepRunner(evaluate).Run(root, arguments));
  NamedTensors outputs;
  for (const Output& output : PublicOutputs(graph))
    outputs.push_back({output.name, results[outputs.size()]});
  return outputs;
}

}  // namespace cinn_like
