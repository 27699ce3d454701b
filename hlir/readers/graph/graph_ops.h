// The ops of the graph format: what each takes, and how it is built from hlir/ops.h.
#pragma once

#include <array>
#include <string>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "hlir/control_flow.h"
#include "hlir/readers/graph/extent_syntax.h"
#include "proto/graph.pb.h"

namespace cinn_like {

// By op::Dot::Sum.
inline constexpr auto kDotSumNames =
    std::to_array<absl::string_view>({"rounded", "unrounded", "wide"});

struct GraphCall;

struct GraphOp {
  absl::string_view name;
  int fewest_args;
  int most_args;
  // Names of fields, with spaces between them.
  absl::string_view required;
  absl::string_view optional;
  std::variant<Value (*)(const GraphCall&), Values (*)(const GraphCall&)> build;
};

absl::Span<const GraphOp> AllGraphOps();

// The names that a node can use.
struct GraphScope {
  DimensionScope dimensions;
  absl::flat_hash_map<std::string, Value> values;

  // An input or an earlier node.
  absl::StatusOr<Value> Find(const std::string& name) const;
};

// A mistake becomes the builder's error.
Values BuildGraphNode(const GraphCall& call);

}  // namespace cinn_like
