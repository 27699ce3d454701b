// What the nodes of one attempt to translate an ONNX model share.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "hlir/readers/model_limits.h"
#include "hlir/readers/onnx/computed_sizes.h"
#include "hlir/readers/onnx/model.h"
#include "hlir/readers/onnx/user_ops.h"

namespace cinn_like {

// What an attempt starts from.
struct OnnxInputs {
  std::vector<op::Parameter> parameters;
  // Those whose values the user has given, and those of them that have become constants.
  std::set<std::string> given;
  std::map<std::string, Tensor> fixed;
  UserOps user_ops;
  // The Ifs at which a first guess has led to a failure.
  std::set<const OnnxNode*> second_guesses;
};

struct OnnxSequence {
  // What comes before `items`, if their number is open: tensors of one shape along a first axis, or
  // whatever a loop has appended in its earlier trips.
  std::optional<Value> stack;
  std::optional<int> carried;
  Values items;
};

struct OnnxContext {
  OnnxContext(const OnnxModel& model, const OnnxInputs& inputs, SizeRequirements& requirements)
      : model(model), inputs(inputs), builder(&requirements) {}

  // Null unless `x` stands for a sequence.
  const OnnxSequence* SequenceOf(Value x) const {
    const auto found = sequences.find(x.id());
    return found != sequences.end() ? &found->second : nullptr;
  }
  Value NewSequence(OnnxSequence sequence) {
    const Value handle = builder.Extent(0);
    if (builder.status().ok()) sequences.emplace(handle.id(), std::move(sequence));
    return handle;
  }

  const OnnxModel& model;
  const OnnxInputs& inputs;
  Builder builder;
  KnownValues known{builder.graph(), inputs.given};
  ComputedSizes computed{builder, known};
  // Builds a sub-graph of the current node from its inputs, and returns its outputs. There are
  // none after a failure.
  std::function<Values(const OnnxGraph&, const Values&)> build;
  // A sequence passes between nodes as a Value that no op reads.
  absl::flat_hash_map<NodeId, OnnxSequence> sequences;

  // An input whose value would help the node that has failed.
  std::optional<std::string> wanted_input;
  // The Ifs that were taken to go one way, and how many of them came before the last failure.
  std::vector<const OnnxNode*> guesses;
  size_t doubtful_guesses = 0;
  // Nodes built and items of sequences copied.
  int64_t work = 0;
  std::vector<std::string> warnings;
};

// Holds a model to the limit on ops, also where loops and sequences make it larger than its file.
inline absl::Status CheckWork(const OnnxContext& context) {
  return CheckOpCount(std::max<int64_t>(context.builder.graph().size(), context.work));
}

}  // namespace cinn_like
