#include "cinn_like/compile_model.h"

#include <filesystem>
#include <utility>

#include "cinn_like/compile.h"
#include "cinn_like/options/narrow_dimensions.h"
#include "hlir/readers/model_bytes.h"
#include "hlir/readers/read_model.h"
#include "passes/graph/passes.h"
#include "runtime/jit/jit.h"
#include "runtime/program/program.h"
#include "runtime/tensors/tensor_files.h"

namespace cinn_like {

absl::StatusOr<NamedTensors> ReadInputs(const std::string& model, const Settings& settings) {
  if (settings.inputs.empty()) return NamedTensors();
  std::error_code not_a_folder;
  return std::filesystem::is_directory(settings.inputs, not_a_folder)
             ? ReadOnnxTensorFolder(settings.inputs, model)
             : ReadTensors(settings.inputs);
}

absl::StatusOr<Graph> ReadGraphToCompile(const std::string& model, const Settings& settings,
                                         NamedTensors& inputs,
                                         std::optional<absl::string_view> bytes) {
  ReadOptions options{.dims = settings.dims,
                      .inputs = &inputs,
                      .as_inputs = settings.as_inputs,
                      .invents_inputs = settings.invents_inputs};
  for (const auto& [name, limits] : settings.open_dims) options.open.insert(name);
  ASSIGN_OR_RETURN(Graph graph,
                   bytes ? ReadModelBytes(model, *bytes, options) : ReadModel(model, options));
  if (!settings.open_dims.empty()) {
    absl::StatusOr<Graph> narrowed = NarrowDimensions(graph, settings.open_dims);
    RETURN_IF_ERROR(Within(model, narrowed.status()));
    graph = *std::move(narrowed);
  }
  if (settings.capacity > 0) {
    absl::StatusOr<Graph> roomy = MakeRoomInCaches(graph, settings.in_place, settings.capacity);
    RETURN_IF_ERROR(Within("--capacity", roomy.status()));
    graph = *std::move(roomy);
  }
  if (settings.precision) graph = ConvertPrecision(graph, *settings.precision);
  if (settings.tf32) graph = AllowTf32(graph);
  return graph;
}

CompileOptions OptionsFor(const Settings& settings, const Target& target) {
  return {.target = target.Reserving(settings.reserved_sms),
          .numerics = settings.numerics,
          .cache_dir = settings.cache_dir.value_or(DefaultCacheDir()),
          .tune = settings.tune,
          .reserved_sms = settings.reserved_sms,
          .libraries = settings.libraries ? Libraries::kAllowed : Libraries::kUnused,
          .in_place = settings.in_place,
          .controls = settings.controls};
}

absl::StatusOr<std::vector<Program>> CompileForTargets(
    const Graph& graph, const Settings& settings, Driver* device,
    const std::function<void(absl::string_view)>& progress) {
  std::vector<Program> programs;
  for (const Target& target :
       settings.targets.empty() ? std::vector<Target>{H100()} : settings.targets) {
    CompileOptions options = OptionsFor(settings, target);
    options.tuning_device = device;
    if (settings.targets.size() > 1 && !options.controls.dump_ir.empty())
      absl::StrAppend(&options.controls.dump_ir, "/", target.name());
    if (progress) {
      progress(absl::StrCat("Compiling for ", target.name()));
      options.progress = [&](int64_t done, int64_t total) {
        progress(
            absl::StrCat("Compiling for ", target.name(), ": ", done, " of ", total, " kernels"));
      };
    }
    ASSIGN_OR_RETURN(programs.emplace_back(), Compile(graph, options));
    if (BackendFor(target)->capabilities().reads_constants_in_place)
      RETURN_IF_ERROR(PackForCpu(programs.back().constants));
  }
  return programs;
}

}  // namespace cinn_like
