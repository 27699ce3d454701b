// The rule of --check: what a graph's outputs should be, and how far rounding can move each
// element. docs/runtime.md describes it.
#pragma once

#include <vector>

#include "hlir/graph.h"
#include "runtime/tensors/compare.h"

namespace cinn_like::cli {

class ExpectedOutputs {
 public:
  // Results get the tolerance of `precision`, if their own is finer. If `graph` is run as
  // `converted`, by --precision, it is that one's rounding that counts. All outlive the result.
  static absl::StatusOr<ExpectedOutputs> Of(const Graph& graph, const NamedTensors& inputs,
                                            Numerics numerics, DType precision,
                                            const Graph* converted = nullptr);

  const NamedTensors& values() const { return values_; }

  // If the tolerance alone does not pass `actual`, this evaluates the graph with perturbed rounding
  // until that explains the difference, or has stopped explaining more of it.
  Comparison Judge(size_t index, const Tensor& actual, const std::vector<bool>* mask = nullptr);

 private:
  ExpectedOutputs(NamedTensors values, const Graph& run, const NamedTensors& inputs,
                  Numerics numerics, DType precision, bool is_converted);

  void SampleRounding();

  NamedTensors values_;
  const Graph& run_;
  const NamedTensors& inputs_;
  Numerics numerics_;
  DType precision_;
  bool is_converted_;

  // For each output of `run_`. They excuse nothing that a conversion lost to overflow or underflow.
  std::vector<RoundingSpread> spreads_;
  int samples_ = 0;
};

}  // namespace cinn_like::cli
