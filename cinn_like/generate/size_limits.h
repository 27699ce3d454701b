// What a graph asks of its open sizes. InferType passes a bound that it cannot disprove, and a
// reader may have taken extents for equal, so a program must check those before it runs.
#pragma once

#include <string>
#include <vector>

#include "hlir/graph.h"

namespace cinn_like {

class SizeWriter;

namespace proto {
class Program;
}  // namespace proto

// The node is well formed where `slack` is not negative, and where `unless_empty` is 0.
struct SizeLimit {
  std::string node;
  Expr slack;
  Expr unless_empty = 1;

  bool operator==(const SizeLimit&) const = default;
};

// Those that are not proved, each once. Take them from the model as it was read: simplifying may
// drop an op and keep what relied on it.
std::vector<SizeLimit> SizeLimitsOf(const Graph& graph);

// Makes each limit a check of the program or, if it can be, part of a dimension's range. Fails if
// that leaves a dimension no size.
absl::Status WriteSizeLimits(const std::vector<SizeLimit>& limits, SizeWriter& writer,
                             proto::Program& program);

// Adds what the notes say of the inputs, for messages, and their warnings.
void WriteModelNotes(const ModelNotes& notes, proto::Program& program);

}  // namespace cinn_like
