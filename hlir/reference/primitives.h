// What each primitive computes. Only this folder includes it.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "hlir/graph.h"
#include "hlir/reference/strided.h"

namespace cinn_like::reference {

// One node, ready to run. Its result is not empty.
struct Call {
  // A 16-bit float may come in float32 storage.
  std::vector<Strided> operands;
  std::vector<int64_t> shape;
  // What the result is rounded to, if it is computed. Elements that only move may keep their
  // storage.
  DType dtype;
};

// In evaluate.cc. It is Evaluate, but `step` gives each node's value, and may change the call or
// what running it gives.
using RunCall = absl::FunctionRef<absl::StatusOr<Strided>(const Call&)>;
using Step = absl::FunctionRef<absl::StatusOr<Strided>(NodeId, const Call&, RunCall)>;
absl::StatusOr<NamedTensors> EvaluateThrough(const Graph& graph, const NamedTensors& inputs,
                                             Numerics numerics, Step step);

// In arithmetic.cc.
absl::StatusOr<Strided> Run(const op::Iota& iota, const Call& call);
absl::StatusOr<Strided> Run(const op::Map& map, const Call& call);
absl::StatusOr<Strided> Run(const op::Reduce& reduce, const Call& call);
absl::StatusOr<Strided> Run(const op::Scan& scan, const Call& call);
absl::StatusOr<Strided> Run(const op::RaggedReduce& reduce, const Call& call);
absl::StatusOr<Strided> Run(const op::Scatter& scatter, const Call& call);

// In dot.cc.
absl::StatusOr<Strided> Run(const op::Dot& dot, const Call& call);

// In movement.cc.
absl::StatusOr<Strided> Run(const op::Reshape& reshape, const Call& call);
absl::StatusOr<Strided> Run(const op::Words& words, const Call& call);
absl::StatusOr<Strided> Run(const op::View& view, const Call& call);
absl::StatusOr<Strided> Run(const op::Concat& concat, const Call& call);
absl::StatusOr<Strided> Run(const op::Gather& gather, const Call& call);
absl::StatusOr<Strided> Run(const op::Sort& sort, const Call& call);
absl::StatusOr<Strided> Run(const op::WeightedSelect& select, const Call& call);

}  // namespace cinn_like::reference
