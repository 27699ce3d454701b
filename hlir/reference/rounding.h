// Evaluations that tell what rounding can do to a graph's results.
#pragma once

#include <cstdint>
#include <optional>

#include "hlir/graph.h"
#include "hlir/tensor.h"

namespace cinn_like {

struct Perturbation {
  uint64_t seed = 0;
  // Gives every error the other sign. A value that is near a step crosses it in one of the two.
  bool mirrored = false;
  // Also perturbs 16-bit constants and casts, as the result of converting a float32 model.
  bool conversions = false;
};

// Evaluate, but with a random relative error of a few roundings wherever correct code may round in
// another way (Monte Carlo arithmetic). That is in the terms and the result of a sum, in a function
// such as exp, and in a 16-bit value that may or may not be stored. Inputs, exact results and the
// rest of IEEE arithmetic get none, and nor do the IEEE ops and casts among the SensitiveValues.
absl::StatusOr<NamedTensors> EvaluatePerturbed(const Graph& graph, const NamedTensors& inputs,
                                               Numerics numerics, const Perturbation& perturbation);

// The first 16-bit node whose value is too large for its type, though no operand is infinite.
absl::StatusOr<std::optional<NodeId>> FirstOverflow(const Graph& graph, const NamedTensors& inputs,
                                                    Numerics numerics);

}  // namespace cinn_like
