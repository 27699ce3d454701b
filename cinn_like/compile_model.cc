#include "cinn_like/compile_model.h"

#include <filesystem>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "cinn_like/compile.h"
#include "cinn_like/options/narrow_dimensions.h"
#include "hlir/readers/model_bytes.h"
#include "hlir/readers/read_model.h"
#include "passes/graph/passes.h"
#include "runtime/jit/jit.h"
#include "runtime/program/program.h"
#include "runtime/tensors/tensor_files.h"
#include "runtime/tensors/tensor_spec.h"

namespace cinn_like {
namespace {

absl::StatusOr<Graph> WithConstants(const Graph& graph, const NamedTensors& weights) {
  absl::flat_hash_map<absl::string_view, const Tensor*> by_name;
  for (const auto& [name, tensor] : weights) by_name[name] = &tensor;
  Graph bound;
  for (Node node : graph.nodes()) {
    const auto* input = node.As<op::Parameter>();
    if (const auto found = input != nullptr ? by_name.find(input->name) : by_name.end();
        found != by_name.end()) {
      const auto shape = StaticShape(node.type.shape);
      if (!shape)
        return BadInput("input '", input->name, "' is ", node.type.ToString(),
                        ": fix its size with --dims");
      ASSIGN_OR_RETURN(
          const NamedTensors matched,
          MatchInputs({{input->name, node.type.dtype, *shape}}, {{input->name, *found->second}}));
      node.op = op::Constant{matched[0].tensor};
    }
    RETURN_IF_ERROR(bound.Add(node.op, node.operands, node.name).status());
  }
  if (bound.inputs().size() == graph.inputs().size())
    return BadInput("the file has none of the model's inputs");
  for (const auto& [name, id] : graph.outputs()) bound.AddOutput(name, id);
  bound.ShareNotesOf(graph);
  return bound;
}

}  // namespace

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
                      .invents_inputs = settings.invents_inputs,
                      .ops = settings.ops};
  for (const auto& [name, limits] : settings.open_dims) options.open.insert(name);
  ASSIGN_OR_RETURN(Graph graph,
                   bytes ? ReadModelBytes(model, *bytes, options) : ReadModel(model, options));
  if (!settings.open_dims.empty()) {
    absl::StatusOr<Graph> narrowed = NarrowDimensions(graph, settings.open_dims);
    RETURN_IF_ERROR(Within(model, narrowed.status()));
    graph = *std::move(narrowed);
  }
  if (!settings.weights.empty()) {
    ASSIGN_OR_RETURN(const NamedTensors weights, ReadTensors(settings.weights));
    absl::StatusOr<Graph> bound = WithConstants(graph, weights);
    RETURN_IF_ERROR(Within("--weights", bound.status()));
    graph = *std::move(bound);
  }
  if (settings.capacity > 0) {
    absl::StatusOr<Graph> roomy = MakeRoomInCaches(graph, settings.in_place, settings.capacity);
    RETURN_IF_ERROR(Within("--capacity", roomy.status()));
    graph = *std::move(roomy);
  }
  if (settings.precision) graph = ConvertPrecision(graph, *settings.precision);
  if (settings.weight_bits != 0) graph = QuantizeWeights(graph, settings.weight_bits);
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
