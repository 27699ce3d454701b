// What a reader has found out about a model, beside the nodes of its graph.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "hlir/expr.h"

namespace cinn_like {

// The node fits its operands only at the sizes where `slack` is not negative.
struct SizeCheck {
  std::string node;
  Expr slack;
};

// The nodes that have narrowed a dimension's range or given it a divisor. A name may be empty.
struct DimensionCauses {
  std::string min, max, divisor;
};

struct Block;

struct ModelNotes {
  // Null unless it has branches, loops or the like. See structure.h.
  std::shared_ptr<const Block> structure;
  // The graph computes the model only where all of these hold.
  std::vector<SizeCheck> checks;
  // By the dimension's name.
  std::map<std::string, DimensionCauses> causes;
  // By an input's name and axis: the node for whose sake that axis has a fixed size, or one that
  // follows from other axes, and not the dimension that the model declares.
  std::map<std::pair<std::string, int>, std::string> tied_axes;
  // The model's inputs that the graph lacks, because it holds their default values as constants.
  std::vector<std::string> default_inputs;
  std::vector<std::string> warnings;
};

}  // namespace cinn_like
