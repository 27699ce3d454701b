#include "cinn_like/generate/assemble.h"

#include <algorithm>
#include <optional>

#include "cinn_like/generate/matmul_arguments.h"
#include "passes/memory/arena.h"
#include "runtime/program/program.h"
#include "runtime/program/size_writer.h"

namespace cinn_like {
namespace {

using proto::Argument;

// 1 where a variant applies, and 0 elsewhere.
Expr KernelApplies(const kir::Kernel& kernel) {
  Expr least = 0;
  for (Expr condition : kernel.conditions) least = Min(least, condition);
  return Max(least + 1, 0);
}

class Assembler {
 public:
  // Every size goes through `resolve`.
  Assembler(const Graph& graph, const KernelSet& kernels, Expr (*resolve)(Expr), Program& program)
      : graph_(graph),
        kernel_set_(kernels),
        resolve_(resolve),
        program_(program.code),
        constants_(program.constants),
        writer_(&program.code) {}

  void AddInput(const std::string& name, NodeId id) {
    homes_[id] = {Argument::INPUT, program_.inputs_size()};
    Declare(name, graph_[id].type, *program_.add_inputs());
  }

  void AddOutput(const std::string& name, NodeId id) {
    const Home home{Argument::OUTPUT, program_.outputs_size()};
    proto::TensorSpec& spec = *program_.add_outputs();
    Declare(name, graph_[id].type, spec);
    if (graph_[id].type.elements() == 0) return;
    // What scatters update lies in the output from the start.
    NodeId storage = StorageOf(graph_, id);
    for (; graph_[storage].Is<op::Scatter>() && !homes_.contains(storage);
         storage = kernel_set_.overwrites().at(storage))
      homes_[storage] = home;
    if (const auto [input, is_new] = homes_.try_emplace(storage, home); !is_new) {
      spec.set_in_place_of(input->second.index + 1);
      return spec.set_starts_as_input(true);
    }
    const auto taken = kernel_set_.overwrites().find(storage);
    if (taken == kernel_set_.overwrites().end()) return;
    const auto input = homes_.find(taken->second);
    if (input != homes_.end() && input->second.space == Argument::INPUT)
      spec.set_in_place_of(input->second.index + 1);
  }

  void AddStep(absl::Span<const BuiltLaunch> variants) {
    now_ = program_.steps_size();
    workspace_.reset();
    proto::Step& step = *program_.add_steps();
    for (const BuiltLaunch& variant : variants) {
      proto::Launch& launch = *step.add_variants();
      const auto [number, is_new] =
          kernels_.try_emplace(variant.code.get(), program_.kernels_size());
      if (is_new) *program_.add_kernels() = *variant.code;
      launch.set_kernel(number->second);
      LoweredLaunch lowered = variant.lowered;
      RewriteHostSizes(lowered, resolve_);
      if (&variant == &variants.back()) lowered.kernel.conditions.clear();
      const bool is_typical = &variant == variants.data();
      for (int64_t constant : variant.constants) PassValue(constant, launch);
      WriteLaunch(lowered, is_typical ? variant.lowered.kernel.workspace_bytes.hint() : 0, launch);
    }
  }

  void Finish(const Target& target) {
    program_.set_target(target.name());
    for (NodeId id : kernel_set_.gathers()) {
      const Node& table = graph_[graph_[id].operands[0]];
      const Type type = Resolved(table.type);
      program_.add_faults(absl::StrCat(
          "node '", graph_[id].name, "': an index is out of range for ",
          table.Is<op::Iota>() ? "an axis of " + type.elements().ToString() : type.ToString()));
    }
    *program_.mutable_counter_bytes() = Write(counter_bytes_);
    WriteArena();
  }

  // Right after the inputs, so that a search for sizes that fit has few formulas to work out.
  absl::Status AddLimits(const std::vector<SizeLimit>& limits) {
    return WriteSizeLimits(limits, writer_, program_);
  }

 private:
  struct Home {
    Argument::Space space;
    int index = 0;
  };

  proto::Size Write(Expr size) { return writer_(resolve_(size)); }

  Type Resolved(Type type) const {
    for (Expr& extent : type.shape) extent = resolve_(extent);
    return type;
  }

  void WriteLaunch(const LoweredLaunch& lowered, int64_t typical_workspace, proto::Launch& launch) {
    const kir::Kernel& kernel = lowered.kernel;
    for (Expr condition : kernel.conditions) *launch.add_conditions() = Write(condition);
    *launch.mutable_blocks() = Write(kernel.blocks);
    launch.set_threads(kernel.threads);
    *launch.mutable_shared_bytes() = Write(kernel.scratch_bytes + kernel.shared_bytes);
    launch.set_cluster(kernel.cluster);
    launch.set_cooperative(kernel.cooperative);

    const auto pass = [&](Home home, Expr bytes, bool written) {
      Argument* argument = launch.add_arguments();
      argument->set_space(home.space);
      argument->set_index(home.index);
      *argument->mutable_size() = Write(bytes);
      argument->set_written(written);
      if (home.space == Argument::ARENA) lifetimes_[home.index].last = now_;
      return argument;
    };
    for (size_t i = 0; i < lowered.tensors.size(); ++i) {
      const NodeId id = lowered.tensors[i];
      pass(HomeOf(id), graph_[id].type.bytes(), !kernel.buffers[i].is_read_only());
    }
    if (kernel.workspace_bytes != 0) {
      // The variants share one slice.
      if (!workspace_) workspace_ = Temporary(0, typical_workspace);
      Expr& bytes = slice_bytes_[workspace_->index];
      bytes = Max(bytes, kernel.workspace_bytes * KernelApplies(kernel));
      pass(*workspace_, kernel.workspace_bytes, true);
    }
    if (const Expr bytes = kernel.counters * int64_t{sizeof(uint32_t)}; bytes != 0) {
      *pass({Argument::COUNTERS}, bytes, true)->mutable_offset() = Write(counter_bytes_);
      counter_bytes_ = counter_bytes_ + CeilDiv(bytes, 16) * 16;
    }
    if (kernel.reports_faults) pass({Argument::STATUS}, sizeof(uint32_t), true);
    for (const kir::TensorMap& map : kernel.tensor_maps) {
      const Argument mapped = launch.arguments(map.buffer);
      WriteTensorMap(map, kernel.buffers[map.buffer].dtype, writer_,
                     *(*launch.add_arguments() = mapped).mutable_tensor_map());
    }
    for (const kir::SizeParameter& size : kernel.sizes) {
      PassValue(size.value, launch);
      if (size.reciprocal != 0) PassValue(size.reciprocal, launch);
    }
    if (const auto& call = lowered.library)
      WriteLibraryCall(*call, writer_, *launch.mutable_library());
  }

  void PassValue(Expr value, proto::Launch& launch) {
    Argument& argument = *launch.add_arguments();
    argument.set_space(Argument::VALUE);
    *argument.mutable_value() = Write(value);
  }

  void WriteArena() {
    const Arena arena = PlanArena(lifetimes_);
    std::vector<int> numbers(lifetimes_.size());
    for (int i : arena.order) {
      numbers[i] = program_.arena_size();
      proto::Slice& slice = *program_.add_arena();
      *slice.mutable_bytes() = Write(slice_bytes_[i]);
      for (int below : arena.after[i]) slice.add_after(numbers[below]);
    }
    for (proto::Step& step : *program_.mutable_steps()) {
      for (proto::Launch& launch : *step.mutable_variants()) {
        for (Argument& argument : *launch.mutable_arguments()) {
          if (argument.space() == Argument::ARENA) argument.set_index(numbers[argument.index()]);
        }
      }
    }
    program_.mutable_report()->set_arena_bytes(arena.bytes);
    program_.mutable_report()->set_peak_live_bytes(arena.peak_live_bytes);
  }

  void Declare(const std::string& name, const Type& type, proto::TensorSpec& spec) {
    spec.set_name(name);
    spec.set_dtype(std::string(Name(type.dtype)));
    for (Expr extent : type.shape) *spec.add_shape() = Write(extent);
  }

  Home Temporary(Expr bytes, int64_t typical) {
    slice_bytes_.push_back(bytes);
    lifetimes_.push_back({std::clamp<int64_t>(typical, 0, kMaxElements), now_, now_});
    return {Argument::ARENA, static_cast<int>(lifetimes_.size()) - 1};
  }

  Home HomeOf(NodeId id) {
    if (const auto found = homes_.find(id); found != homes_.end()) return found->second;
    if (const auto taken = kernel_set_.overwrites().find(id);
        taken != kernel_set_.overwrites().end()) {
      const Home home = HomeOf(taken->second);
      return homes_[id] = home;
    }
    if (LiesInInput(graph_[id])) return HomeOf(StorageOf(graph_, graph_[id].operands[0]));
    const auto* constant = graph_[id].As<op::Constant>();
    if (constant == nullptr)
      return homes_[id] = Temporary(graph_[id].type.bytes(), TypicalBytes(graph_[id]));
    constants_.emplace_back(constant->value);
    return homes_[id] = {Argument::CONSTANT, static_cast<int>(constants_.size()) - 1};
  }

  const Graph& graph_;
  const KernelSet& kernel_set_;
  Expr (*resolve_)(Expr);
  proto::Program& program_;
  std::vector<SharedBytes>& constants_;
  SizeWriter writer_;
  Expr counter_bytes_;
  absl::flat_hash_map<NodeId, Home> homes_;
  absl::flat_hash_map<const proto::Kernel*, int> kernels_;
  // By temporary.
  std::vector<Lifetime> lifetimes_;
  std::vector<Expr> slice_bytes_;

  // Of the step.
  int now_ = 0;
  std::optional<Home> workspace_;
};

}  // namespace

absl::StatusOr<Program> Assemble(const Graph& graph, const std::vector<BuiltStep>& steps,
                                 const KernelSet& kernels, const std::vector<SizeLimit>& limits,
                                 const Target& target) {
  Program program;
  Assembler assembler(graph, kernels, ForHost, program);
  for (NodeId id : graph.inputs()) assembler.AddInput(graph[id].As<op::Parameter>()->name, id);
  RETURN_IF_ERROR(assembler.AddLimits(limits));
  for (const Output& output : graph.outputs()) assembler.AddOutput(output.name, output.node);
  for (const BuiltStep& step : steps) assembler.AddStep(step);
  assembler.Finish(target);
  return program;
}

Program AssembleAlone(const Graph& graph, const BuiltLaunch& launch, const KernelSet& kernels,
                      const Target& target) {
  Program program;
  Assembler assembler(graph, kernels, [](Expr size) { return Expr(size.hint()); }, program);
  for (size_t i = 0; i < launch.lowered.tensors.size(); ++i) {
    if (launch.lowered.kernel.buffers[i].is_read_only()) {
      assembler.AddInput(absl::StrCat(i), launch.lowered.tensors[i]);
    } else {
      assembler.AddOutput(absl::StrCat(i), launch.lowered.tensors[i]);
    }
  }
  assembler.AddStep({launch});
  assembler.Finish(target);
  program.code.clear_report();
  return program;
}

}  // namespace cinn_like
