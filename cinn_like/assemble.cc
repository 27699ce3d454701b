#include "cinn_like/assemble.h"

#include "cinn_like/matmul_arguments.h"
#include "passes/group/prepare.h"
#include "passes/memory/arena.h"
#include "runtime/program.h"
#include "runtime/size_writer.h"

namespace cinn_like {
namespace {

using proto::Argument;

class Assembler {
 public:
  Assembler(const Graph& graph, Program& program)
      : graph_(graph),
        program_(program.code),
        constants_(program.constants),
        size_(&program.code) {}

  void AddInput(const std::string& name, NodeId id) {
    homes_[id] = {Argument::INPUT, program_.inputs_size()};
    Declare(name, graph_[id].type, *program_.add_inputs());
  }

  void AddOutput(const std::string& name, NodeId id) {
    if (ElementsOf(graph_[id]) > 0)
      homes_[StorageOf(graph_, id)] = {Argument::OUTPUT, program_.outputs_size()};
    Declare(name, graph_[id].type, *program_.add_outputs());
  }

  void Add(const BuiltLaunch& built) {
    const kir::Kernel& kernel = built.lowered.kernel;
    now_ = program_.steps_size();
    proto::Launch& launch = *program_.add_steps()->add_variants();
    const auto [number, is_new] = kernels_.try_emplace(built.code.get(), program_.kernels_size());
    if (is_new) *program_.add_kernels() = *built.code;
    launch.set_kernel(number->second);
    *launch.mutable_blocks() = size_(kernel.blocks);
    launch.set_threads(kernel.threads);
    *launch.mutable_shared_bytes() = size_(kernel.shared_bytes);
    launch.set_cluster(kernel.cluster);
    launch.set_cooperative(kernel.cooperative);

    const auto pass = [&](Home home, Expr bytes, bool written) {
      Argument* argument = launch.add_arguments();
      argument->set_space(home.space);
      argument->set_index(home.index);
      *argument->mutable_size() = size_(bytes);
      argument->set_written(written);
      if (home.space == Argument::ARENA) lifetimes_[home.index].last = now_;
      return argument;
    };
    for (size_t i = 0; i < built.lowered.tensors.size(); ++i) {
      const NodeId id = built.lowered.tensors[i];
      pass(HomeOf(id), graph_[id].type.bytes(), !kernel.buffers[i].is_read_only());
    }
    if (kernel.workspace_bytes != 0)
      pass(Temporary(kernel.workspace_bytes.value()), kernel.workspace_bytes, true);
    if (const Expr bytes = kernel.counters * int64_t{sizeof(uint32_t)}; bytes != 0) {
      *pass({Argument::COUNTERS}, bytes, true)->mutable_offset() = size_(counter_bytes_);
      counter_bytes_ = counter_bytes_ + CeilDiv(bytes, 16) * 16;
    }
    if (kernel.reports_faults) pass({Argument::STATUS}, sizeof(uint32_t), true);
    for (const kir::TensorMap& map : kernel.tensor_maps) {
      const Argument mapped = launch.arguments(map.buffer);
      WriteTensorMap(map, kernel.buffers[map.buffer].dtype, size_,
                     *(*launch.add_arguments() = mapped).mutable_tensor_map());
    }
    if (const auto& call = built.lowered.library)
      WriteLibraryCall(*call, built.lowered.tensors, size_, *launch.mutable_library());
  }

  void Finish(const std::vector<NodeId>& gathers, const Target& target) {
    program_.set_target(target.name());
    for (NodeId id : gathers) {
      program_.add_faults(absl::StrCat("node '", graph_[id].name,
                                       "': an index is out of range for ",
                                       graph_[graph_[id].operands[0]].type.ToString()));
    }
    *program_.mutable_counter_bytes() = size_(counter_bytes_);
    const Arena arena = PlanArena(lifetimes_);
    for (size_t i = 0; i < lifetimes_.size(); ++i) {
      proto::Slice& slice = *program_.add_arena();
      *slice.mutable_bytes() = size_(lifetimes_[i].bytes);
      *slice.mutable_offset() = size_(arena.offsets[i]);
    }
  }

 private:
  struct Home {
    Argument::Space space;
    int index = 0;
  };

  void Declare(const std::string& name, const Type& type, proto::TensorSpec& spec) {
    spec.set_name(name);
    spec.set_dtype(std::string(Name(type.dtype)));
    for (Expr extent : type.shape) *spec.add_shape() = size_(extent);
  }

  Home Temporary(int64_t bytes) {
    lifetimes_.push_back({bytes, now_, now_});
    return {Argument::ARENA, static_cast<int>(lifetimes_.size()) - 1};
  }

  Home HomeOf(NodeId id) {
    if (const auto found = homes_.find(id); found != homes_.end()) return found->second;
    const auto* constant = graph_[id].As<op::Constant>();
    if (constant == nullptr) return homes_[id] = Temporary(graph_[id].type.bytes().value());
    constants_.emplace_back(constant->value);
    return homes_[id] = {Argument::CONSTANT, static_cast<int>(constants_.size()) - 1};
  }

  const Graph& graph_;
  proto::Program& program_;
  std::vector<SharedBytes>& constants_;
  SizeWriter size_;
  Expr counter_bytes_;
  absl::flat_hash_map<NodeId, Home> homes_;
  absl::flat_hash_map<const proto::Kernel*, int> kernels_;
  std::vector<Lifetime> lifetimes_;
  int now_ = 0;
};

}  // namespace

Program Assemble(const Graph& graph, const std::vector<BuiltLaunch>& launches,
                 const std::vector<NodeId>& gathers, const Target& target) {
  Program program;
  Assembler assembler(graph, program);
  for (NodeId id : graph.inputs()) assembler.AddInput(graph[id].As<op::Parameter>()->name, id);
  for (const Output& output : graph.outputs()) assembler.AddOutput(output.name, output.node);
  for (const BuiltLaunch& launch : launches) assembler.Add(launch);
  assembler.Finish(gathers, target);
  return program;
}

Program AssembleAlone(const Graph& graph, const BuiltLaunch& launch,
                      const std::vector<NodeId>& gathers, const Target& target) {
  Program program;
  Assembler assembler(graph, program);
  for (size_t i = 0; i < launch.lowered.tensors.size(); ++i) {
    if (launch.lowered.kernel.buffers[i].is_read_only()) {
      assembler.AddInput(absl::StrCat(i), launch.lowered.tensors[i]);
    } else {
      assembler.AddOutput(absl::StrCat(i), launch.lowered.tensors[i]);
    }
  }
  assembler.Add(launch);
  assembler.Finish(gathers, target);
  return program;
}

}  // namespace cinn_like
