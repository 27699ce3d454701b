// What --check does once a model has run.
#pragma once

#include "cinn_like/cli/expected_outputs.h"
#include "cinn_like/options/flags.h"
#include "hlir/graph.h"
#include "runtime/executor/executor.h"
#include "runtime/sim/simulator.h"

namespace cinn_like::proto {
class Report;
}  // namespace cinn_like::proto

namespace cinn_like::cli {

// A run that has just ended, whose tensors are still on the device.
struct CheckedRun {
  const Invocation& flags;
  // As it was compiled, after any conversion by --precision.
  const Graph& graph;
  const NamedTensors& inputs;
  const NamedTensors& outputs;
  // Those of the model as it was given.
  ExpectedOutputs& expected;
  // Null for a program that has a flow, whose faults are not traced.
  Executor* executor;
  Driver& driver;
};

// The type whose tolerance the graph's results get, if their own is finer.
DType PrecisionOf(const Graph& graph, const Settings& settings);

// Compares the outputs, traces a mismatch or a NaN to its cause, and both prints and reports all
// that. A mismatch is no failure here. `simulator` is the driver, or null.
absl::Status Check(const CheckedRun& run, const Simulator* simulator, proto::Report& report);
// The first mismatch, as an error.
absl::Status Verdict(const proto::Report& report);

// Prints how far each output is from that of the model before it was quantised, where that is
// finite.
absl::Status ShowQuantizationErrors(const Graph& original, const NamedTensors& inputs,
                                    const NamedTensors& outputs);

}  // namespace cinn_like::cli
