#include "passes/lower.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "passes/cpu/lower_cpu.h"
#include "passes/cpu/spread_lanes.h"
#include "passes/cuda/dots/lower.h"
#include "passes/cuda/ordered/lower.h"
#include "passes/cuda/rows/grid.h"
#include "passes/cuda/rows/lower.h"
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
      const bool is_new = std::find(notable.begin(), notable.end(), ops.back()) == notable.end();
      if (is_new && notable.size() < kOpsInName && !graph[member].Is(ScalarOp::kCast))
        notable.push_back(ops.back());
    }
    // A library call's alternative is the kernel that there would be without it.
    Schedule schedule = part.schedule();
    if (schedule.tiling) schedule.tiling->library = false;
    absl::StrAppend(&kernel.comment, Name(part.group.pattern.kind), " over ", SizesOf(part.group),
                    ": ", absl::StrJoin(ops, ", "), "\n", schedule.ToString(), "\n");
  }
  kernel.name = absl::StrCat(launch.size() > 1 ? "packed_" : "fused_",
                             notable.empty() ? "cast" : absl::StrJoin(notable, "_"));
}

Expr BlocksOf(const Graph& graph, absl::Span<const ScheduledGroup> parts, Expr sms) {
  Expr blocks = 0;
  for (const ScheduledGroup& part : parts) {
    const Schedule& schedule = part.schedule();
    blocks =
        blocks + (schedule.tiling ? BlocksOf(*part.group.dot, *schedule.tiling, sms)
                  : part.group.Has(Stage::kInOrder) ? OrderedBlocks(graph, part.group, schedule)
                                                    : GridOf(part.group, schedule, sms).blocks());
  }
  return blocks;
}

// Gives each part its own range of blocks, found by bisection.
void LowerParts(LoweringContext& context, absl::Span<const ScheduledGroup> parts,
                Expr first_block) {
  kir::Builder& b = context.builder;
  if (parts.size() == 1) {
    const Group& group = parts[0].group;
    const Expr blocks = BlocksOf(context.graph, parts, context.sms);
    const auto lower = group.dot                    ? LowerDots
                       : group.Has(Stage::kInOrder) ? LowerOrdered
                                                    : LowerGroup;
    lower(
        context, group, parts[0].schedule(),
        blocks == b.kernel().blocks ? b.block() : b.Bind("block", b.block() - first_block, blocks));
    return;
  }
  const auto lower = parts.first(parts.size() / 2);
  const Expr middle = first_block + BlocksOf(context.graph, lower, context.sms);
  b.If(
      b.Below(b.block(), middle), [&] { LowerParts(context, lower, first_block); },
      [&] { LowerParts(context, parts.subspan(lower.size()), middle); });
}

using KernelPass = std::pair<absl::string_view, std::function<void(kir::Kernel&)>>;

void RunPasses(kir::Kernel& kernel, const LowerOptions& options,
               std::initializer_list<KernelPass> passes) {
  if (options.after_pass) options.after_pass("Lower", kernel);
  for (const auto& [name, run] : passes) {
    run(kernel);
    if (options.after_pass) options.after_pass(name, kernel);
  }
}

void FinishForGpu(LoweringContext& context, const PlannedLaunch& launch,
                  const LowerOptions& options, LoweredLaunch& lowered) {
  const Schedule& schedule = launch.front().schedule();
  if (options.overlaps_previous) context.builder.Emit({.opcode = kir::Opcode::kAwaitPrevious});
  LowerParts(context, launch, 0);
  kir::Kernel& kernel = lowered.kernel = std::move(context.builder).Finish();
  kernel.cluster =
      schedule.exchange == Exchange::kCluster ? static_cast<int>(schedule.inner.blocks) : 1;
  if (schedule.tiling) kernel.cluster = schedule.tiling->cluster;
  kernel.cooperative = IsCooperative(launch.front().group, schedule);
  kernel.blocks_per_sm = schedule.blocks_per_sm;
  if (schedule.tiling && schedule.tiling->library)
    lowered.library = MatchLibraryCall(launch.front().group);

  for (const ScheduledGroup& part : launch)
    std::ranges::copy(part.group.conditions, std::back_inserter(kernel.conditions));
  RunPasses(
      kernel, options,
      {{"RemoveDeadCode", kir::RemoveDeadCode},
       {"Vectorize", kir::Vectorize},
       {"WidenNarrowStores", kir::WidenNarrowStores},
       {"RemoveDeadCode", kir::RemoveDeadCode},
       {"ChooseIndexType", [&](kir::Kernel& k) { kir::ChooseIndexType(k, options.may_guard); }}});
}

void FinishForCpu(LoweringContext& context, const ScheduledGroup& part, const LowerOptions& options,
                  kir::Kernel& kernel) {
  LowerForCpu(context, part.group, part.schedule());
  kernel = std::move(context.builder).Finish();
  kernel.conditions = part.group.conditions;
  RunPasses(kernel, options,
            {{"RemoveDeadCode", kir::RemoveDeadCode}, {"SpreadLanes", kir::SpreadLanes}});
}

}  // namespace

std::vector<NodeId> TensorsOf(const PlannedLaunch& launch) {
  std::vector<NodeId> tensors;
  absl::flat_hash_set<NodeId> seen;
  for (const ScheduledGroup& part : launch) {
    for (const Term& term : part.group.terms) {
      if (term.kind == Term::kLoad && seen.insert(term.node).second) tensors.push_back(term.node);
    }
    for (const Operand& output : part.group.outputs) tensors.push_back(output.node);
  }
  return tensors;
}

LoweredLaunch Lower(const Graph& graph, const PlannedLaunch& launch, const LowerOptions& options) {
  kir::Builder builder = options.cpu ? kir::Builder(options.cpu->lanes)
                                     : kir::Builder(BlocksOf(graph, launch, options.sms),
                                                    launch.front().schedule().threads());
  LoweringContext context{graph, options.rounded, builder, options.sms};

  LoweredLaunch lowered{.tensors = TensorsOf(launch)};
  std::vector<NodeId> written;
  for (const ScheduledGroup& part : launch) {
    for (const Operand& output : part.group.outputs) written.push_back(output.node);
    for (const Term& term : part.group.terms) {
      if (term.kind != Term::kIndex) continue;
      const auto place = std::ranges::lower_bound(options.gathers, term.node);
      context.faults[term.node] = static_cast<int>(place - options.gathers.begin()) + 1;
    }
  }
  for (NodeId id : lowered.tensors) {
    const bool in_flux = options.overlaps_previous && IsComputed(graph[id]);
    const kir::Buffer::Space read = in_flux ? kir::Buffer::kProduced : kir::Buffer::kInput;
    context.buffers[id] = builder.AddParameter(
        std::ranges::count(written, id) > 0 ? kir::Buffer::kOutput : read, graph[id].type.dtype);
    builder.kernel().buffers.back().in_place = std::ranges::count(options.in_place, id) > 0;
  }

  if (options.cpu) {
    FinishForCpu(context, launch.front(), options, lowered.kernel);
  } else {
    FinishForGpu(context, launch, options, lowered);
  }
  Describe(graph, launch, lowered.kernel);
  kir::ProveIndices(lowered.kernel);
  kir::PassSizes(lowered.kernel);
  if (options.after_pass) options.after_pass("PassSizes", lowered.kernel);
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
