#include "cinn_like/compile_flow.h"

#include <algorithm>
#include <utility>

#include "hlir/expr_sizes.h"
#include "hlir/structure.h"
#include "runtime/program/program.h"
#include "runtime/program/size_writer.h"

namespace cinn_like {
namespace {

using proto::Flow;

// Appends a part's report to that of the whole.
void AddReport(proto::Report part, const std::vector<std::string>& within, proto::Report& whole) {
  for (proto::LaunchReport& launch : *part.mutable_launches())
    launch.mutable_within()->Assign(within.begin(), within.end());
  for (proto::GroupReport& group : *part.mutable_groups()) {
    group.set_launch(group.launch() + whole.launches_size());
    for (auto* tensors : {group.mutable_reads(), group.mutable_writes()}) {
      for (int32_t& tensor : *tensors) tensor += whole.tensors_size();
    }
  }
  for (proto::RefusalReport& cut : *part.mutable_refusals()) {
    cut.set_producer_group(cut.producer_group() + whole.groups_size());
    cut.set_consumer_group(cut.consumer_group() + whole.groups_size());
  }
  part.set_unfused_bytes(part.unfused_bytes() + whole.unfused_bytes());
  part.set_unfused_launches(part.unfused_launches() + whole.unfused_launches());
  part.set_weight_bytes(part.weight_bytes() + whole.weight_bytes());
  part.set_peak_live_bytes(std::max(part.peak_live_bytes(), whole.peak_live_bytes()));
  whole.MergeFrom(part);
}

class FlowWriter {
 public:
  explicit FlowWriter(const CompileOptions& options) : options_(options) {}

  absl::StatusOr<Program> Write(const Graph& graph) {
    code_.set_target(options_.target.name());
    int64_t floor = 0;
    for (NodeId id : PublicInputs(graph)) {
      Declare(graph[id].As<op::Parameter>()->name, graph[id].type, *code_.add_inputs());
      floor += TypicalBytes(graph[id]);
    }
    Block root = SplitAtSteps(graph);
    // What needs only the inputs' shapes is known before a run starts.
    if (!root.steps.empty() && root.steps[0].kind == Step::kCheck) {
      std::vector<SizeLimit> limits;
      for (const auto& [node, slack] : root.steps[0].checks) limits.push_back({node, slack});
      RETURN_IF_ERROR(WriteSizeLimits(limits, sizes_, code_));
      root.steps.erase(root.steps.begin());
    }
    RETURN_IF_ERROR(WriteBlock(root, *code_.mutable_flow()->mutable_root()));
    for (const auto& [name, id] : PublicOutputs(graph)) {
      Declare(name, graph[id].type, *code_.add_outputs());
      floor += TypicalBytes(graph[id]);
    }
    code_.mutable_flow()->set_values(static_cast<int>(numbers_.size()));
    code_.mutable_report()->set_target(code_.target());
    code_.mutable_report()->set_floor_bytes(floor);
    WriteModelNotes(graph.notes(), code_);
    return std::move(program_);
  }

 private:
  void Declare(const std::string& name, const Type& type, proto::TensorSpec& spec) {
    spec.set_name(name);
    spec.set_dtype(std::string(Name(type.dtype)));
    for (Expr extent : type.shape) *spec.add_shape() = sizes_(ForHost(extent));
  }

  int NumberOf(const std::string& value) {
    return numbers_.try_emplace(value, static_cast<int>(numbers_.size())).first->second;
  }
  void WriteValues(const std::vector<std::string>& values,
                   google::protobuf::RepeatedField<int32_t>& numbers) {
    for (const std::string& value : values) numbers.Add(NumberOf(value));
  }

  void WriteBindings(const std::vector<SizeBinding>& bindings,
                     google::protobuf::RepeatedPtrField<Flow::Binding>& written) {
    for (const auto& [value, index, symbol] : bindings) {
      if (symbol.is_constant()) continue;
      const int dimension = code_.formulas(sizes_(symbol).formula() - 1).dimension();
      code_.mutable_dimensions(dimension)->set_computed(true);
      Flow::Binding& binding = *written.Add();
      binding.set_dimension(dimension);
      binding.set_value(value.empty() ? 0 : NumberOf(value));
      binding.set_index(index);
    }
  }

  absl::Status WriteBlock(const Block& block, Flow::Block& written) {
    WriteValues(block.parameters, *written.mutable_parameters());
    WriteBindings(block.bindings, *written.mutable_bindings());
    for (const Step& step : block.steps) RETURN_IF_ERROR(WriteStep(step, *written.add_actions()));
    WriteValues(block.results, *written.mutable_results());
    return absl::OkStatus();
  }

  absl::Status WriteStep(const Step& step, Flow::Action& action) {
    action.set_kind(static_cast<Flow::Action::Kind>(step.kind));
    action.set_node(step.name);
    action.set_text(step.function);
    WriteValues(step.operands, *action.mutable_operands());
    WriteValues(step.results, *action.mutable_results());
    WriteBindings(step.bindings, *action.mutable_bindings());
    if (step.kind == Step::kCompute) return AddPart(step.graph, action);
    for (const Type& type : step.types) Declare("", type, *action.add_types());
    if (step.trips) *action.mutable_trips() = sizes_(ForHost(*step.trips));
    action.set_has_condition(step.has_condition);
    for (const auto& [node, slack] : step.checks) {
      proto::SizeCheck& check = *action.add_checks();
      check.set_node(node);
      *check.mutable_slack() = sizes_(ForHost(slack));
    }
    for (const Block& body : step.bodies) {
      within_.push_back(absl::StrCat(step.kind == Step::kLoop      ? "each trip"
                                     : &body == step.bodies.data() ? "the true branch"
                                                                   : "the false branch",
                                     " of '", step.name, "'"));
      RETURN_IF_ERROR(WriteBlock(body, *action.add_bodies()));
      within_.pop_back();
    }
    return absl::OkStatus();
  }

  absl::Status AddPart(const Graph& graph, Flow::Action& action) {
    action.set_part(code_.flow().parts_size());
    CompileOptions options = options_;
    options.in_place.clear();
    if (!options.controls.dump_ir.empty())
      absl::StrAppend(&options.controls.dump_ir, "/part_", action.part());
    ASSIGN_OR_RETURN(Program compiled, Compile(graph, options));
    AddReport(compiled.code.report(), within_, *code_.mutable_report());
    compiled.code.clear_report();
    Flow::Part& part = *code_.mutable_flow()->add_parts();
    *part.mutable_code() = std::move(compiled.code);
    part.set_constants(static_cast<int>(compiled.constants.size()));
    std::ranges::copy(compiled.constants, std::back_inserter(program_.constants));
    return absl::OkStatus();
  }

  const CompileOptions& options_;
  Program program_;
  proto::Program& code_ = program_.code;
  SizeWriter sizes_{&code_};
  absl::flat_hash_map<std::string, int> numbers_;
  std::vector<std::string> within_;
};

}  // namespace

absl::StatusOr<Program> CompileFlow(const Graph& graph, const CompileOptions& options) {
  if (!options.controls.keep.empty() || !options.controls.schedules.empty())
    return BadInput(
        "--keep and --schedule do not apply to a model with branches, loops or computed sizes");
  RETURN_IF_ERROR(Within("--in_place", InPlaceRequests(graph, options.in_place).status()));
  return FlowWriter(options).Write(graph);
}

}  // namespace cinn_like
