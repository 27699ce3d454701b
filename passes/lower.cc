#include "passes/lower.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "passes/backend.h"
#include "passes/kernel/kernel_passes.h"

namespace cinn_like {
namespace {

constexpr size_t kOpsInName = 3;

std::string SizesOf(const Group& group) {
  if (!group.open) return absl::StrCat(group.rows.ToString(), " x ", group.length.ToString());
  return "open sizes";
}

// Names a kernel after its ops' kinds. The model's own names never enter generated code.
void Describe(const Graph& graph, const PlannedLaunch& launch, kir::Kernel& kernel) {
  std::vector<std::string> notable;
  for (const ScheduledGroup& part : launch) {
    std::vector<std::string> ops;
    for (NodeId member : part.group.members) {
      ops.push_back(OpName(graph[member].op));
      const bool is_new = std::ranges::find(notable, ops.back()) == notable.end();
      if (is_new && notable.size() < kOpsInName && !graph[member].Is(ScalarOp::kCast))
        notable.push_back(ops.back());
    }
    // A library call's alternative is the kernel that there would be without it.
    absl::StrAppend(&kernel.comment, Name(part.group.pattern.kind), " over ", SizesOf(part.group),
                    ": ", absl::StrJoin(ops, ", "), "\n", ToString(WithoutLibrary(part.schedule())),
                    "\n");
  }
  kernel.name = absl::StrCat(IsSequence(launch)  ? "sequence_"
                             : launch.size() > 1 ? "packed_"
                                                 : "fused_",
                             notable.empty() ? "cast" : absl::StrJoin(notable, "_"));
}

}  // namespace

std::vector<NodeId> TensorsOf(const Group& group, std::vector<NodeId> tensors) {
  for (const Term& term : group.terms) {
    if (term.kind == Term::kLoad && std::ranges::count(tensors, term.node) == 0)
      tensors.push_back(term.node);
  }
  for (const Stage& stage : group.stages) {
    if (stage.scatters() && std::ranges::count(tensors, stage.updated) == 0)
      tensors.push_back(stage.updated);
  }
  for (const Operand& output : group.outputs) tensors.push_back(output.node);
  return tensors;
}

std::vector<NodeId> TensorsOf(const PlannedLaunch& launch) {
  std::vector<NodeId> tensors;
  for (const ScheduledGroup& part : launch) tensors = TensorsOf(part.group, std::move(tensors));
  return tensors;
}

LoweredLaunch Backend::Lower(const Graph& graph, const PlannedLaunch& launch,
                             const LowerOptions& options) const {
  kir::Builder builder = StartKernel(launch);
  LoweringContext context{graph, options.rounded, builder};
  LoweredLaunch lowered{.tensors = TensorsOf(launch)};
  std::vector<NodeId> written;
  for (const ScheduledGroup& part : launch) {
    for (const Operand& output : part.group.outputs) written.push_back(output.node);
    for (const Term& term : part.group.terms) {
      if (term.kind != Term::kIndex || !graph[term.node].ChecksIndices()) continue;
      const auto place = std::ranges::lower_bound(options.gathers, term.node);
      context.faults[term.node] = static_cast<int>(place - options.gathers.begin()) + 1;
    }
  }
  for (NodeId id : lowered.tensors) {
    const bool in_flux = options.overlaps_previous && IsComputed(graph[id]);
    const kir::Buffer::Space read = in_flux ? kir::Buffer::kProduced : kir::Buffer::kInput;
    context.buffers[id] = std::ranges::count(written, id) > 0
                              ? builder.AddParameter(kir::Buffer::kOutput, StoredType(graph, id))
                              : builder.AddParameter(read, graph[id].type.dtype);
    builder.kernel().buffers.back().in_place = std::ranges::count(options.in_place, id) > 0;
  }

  lowered.library = Emit(context, launch, options);
  kir::Kernel& kernel = lowered.kernel = std::move(builder).Finish();
  for (const ScheduledGroup& part : launch)
    std::ranges::copy(part.group.conditions, std::back_inserter(kernel.conditions));
  Describe(graph, launch, kernel);

  std::vector<KernelPass> passes = KernelPasses(options);
  passes.insert(passes.begin(), {"RemoveDeadCode", kir::RemoveDeadCode});
  passes.emplace_back("PassSizes", [](kir::Kernel& finished) {
    kir::ProveIndices(finished);
    kir::PassSizes(finished);
  });
  if (options.after_pass) options.after_pass("Lower", kernel);
  for (const auto& [name, run] : passes) {
    run(kernel);
    if (options.after_pass) options.after_pass(name, kernel);
  }
  return lowered;
}

void RewriteHostSizes(LoweredLaunch& launch, absl::FunctionRef<Expr(Expr)> rewrite) {
  const auto each = [&](auto&... sizes) { ((sizes = rewrite(sizes)), ...); };
  kir::Kernel& kernel = launch.kernel;
  each(kernel.blocks, kernel.workspace_bytes, kernel.scratch_bytes, kernel.counters);
  for (Expr& condition : kernel.conditions) each(condition);
  for (kir::SizeParameter& size : kernel.sizes) each(size.value, size.reciprocal);
  for (kir::TensorMap& map : kernel.tensor_maps)
    each(map.offset, map.extents[0], map.extents[1], map.extents[2], map.strides[0],
         map.strides[1]);
  if (!launch.library) return;
  LibraryCall& call = *launch.library;
  each(call.shape.batch, call.shape.m, call.shape.n, call.shape.k);
  for (LibraryMatrix* matrix :
       {&call.a, &call.b, &call.d, call.residual ? &*call.residual : nullptr,
        call.bias ? &*call.bias : nullptr}) {
    if (matrix != nullptr) each(matrix->offset, matrix->stride, matrix->batch_stride);
  }
}

}  // namespace cinn_like
