// Reads and compiles a model file as Settings say.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cinn_like/options/settings.h"
#include "hlir/graph.h"
#include "hlir/tensor.h"

namespace cinn_like {

class Driver;
struct CompileOptions;
struct Program;

// The tensors that settings.inputs names for a model file; none if it is empty.
absl::StatusOr<NamedTensors> ReadInputs(const std::string& model, const Settings& settings);

// The graph in the precision that the settings ask for. A dimension that neither they nor `inputs`
// decide stays open. An input that has become a constant is taken out of `inputs`. With `bytes`,
// those are the model, and `model` only its name.
absl::StatusOr<Graph> ReadGraphToCompile(const std::string& model, const Settings& settings,
                                         NamedTensors& inputs,
                                         std::optional<absl::string_view> bytes = {});

CompileOptions OptionsFor(const Settings& settings, const Target& target);

// One program for each target; sm_90 if there is none. `device` is for tuning, and may be null.
// `progress` may be empty, and may be called from any thread.
absl::StatusOr<std::vector<Program>> CompileForTargets(
    const Graph& graph, const Settings& settings, Driver* device = nullptr,
    const std::function<void(absl::string_view)>& progress = {});

}  // namespace cinn_like
