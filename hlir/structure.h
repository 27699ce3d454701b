// Branches, loops, sizes that kernels compute, and calls of the user's own functions.
//
// A model with such steps is still one Graph. What a step reads is an output of that graph, and
// what it gives is a parameter, each under an inner name. A tree of Blocks in the graph's notes
// ties those names together. So passes that keep parameters and outputs need know nothing of it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "hlir/graph.h"
#include "hlir/model_notes.h"

namespace cinn_like {

// Of branches and loops within each other.
inline constexpr int kDeepestNesting = 16;

// No model can use such a name.
inline std::string InnerName(int64_t number) { return '\0' + std::to_string(number); }
inline bool IsInnerName(const std::string& name) { return name.starts_with('\0'); }

// A symbol takes the extent of a value's axis, or in a kReadSizes the element at that position.
struct SizeBinding {
  std::string value;
  int index;
  Expr symbol;
};

struct Step;

struct Block {
  std::vector<std::string> parameters;
  // Of the parameters.
  std::vector<SizeBinding> bindings;
  std::vector<Step> steps;
  std::vector<std::string> results;
  // What must hold of the sizes if it runs.
  std::vector<SizeCheck> checks;
};

struct Step {
  enum Kind : uint8_t {
    // Its operand is an int64 vector.
    kReadSizes,
    // Its operand is a bool, which picks the first of two bodies if it is true.
    kBranch,
    // Its operands are carried: they are its body's parameters in the first trip, and that body's
    // first results in the next. The body's other results are stacked along a new first axis.
    kLoop,
    // Calls the user's `function`.
    kCall,
    // Its result is an int64 scalar: how many such steps the session has run before it.
    kDraw,
    // Ends the run, with the message `function`.
    kFail,
    // Only SplitAtSteps makes these two. The operands and results are those of `graph`, in order.
    kCompute,
    kCheck,
  };

  Kind kind;
  // The model's name for the op that this came from.
  std::string name;
  std::vector<std::string> operands;
  std::vector<std::string> results;
  std::vector<Type> types;
  std::vector<SizeBinding> bindings;
  std::vector<Block> bodies;
  // A loop ends after so many trips, or once its first carried value, a bool, is false.
  std::optional<Expr> trips;
  bool has_condition = false;
  std::string function;
  Graph graph;
  std::vector<SizeCheck> checks;
};

void ForEachSize(Block& block, absl::FunctionRef<void(Expr&)> visit);

// The model's own inputs and outputs.
std::vector<NodeId> PublicInputs(const Graph& graph);
std::vector<Output> PublicOutputs(const Graph& graph);

// Drops what is left of steps that were taken back.
Graph WithoutInnerValues(const Graph& graph);

// The whole of a graph that has structure, as steps: its parameters and results are the model's.
// Each node is computed as late as it can be, within the one branch that needs it if there is one,
// but before a loop whose trips all give it the same value, unless it could fail a run without
// trips.
Block SplitAtSteps(const Graph& graph);

}  // namespace cinn_like
