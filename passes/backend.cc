#include "passes/backend.h"

#include "passes/analysis/dot_traits.h"

namespace cinn_like {

std::unique_ptr<Backend> BackendFor(const Target& target, Libraries libraries) {
  return std::visit([&](const auto& kind) { return MakeBackend(kind, libraries); }, target);
}

OrRefusal<ScheduledGroup> Backend::ScheduleAlone(const Graph& graph, Group group) const {
  if (auto refusal = group.dot ? WhyNotTiled(graph, group) : std::nullopt)
    return *std::move(refusal);
  ScheduledGroup alone{std::move(group)};
  if (std::optional<Group> guarded = Guarded(alone.group, capabilities_.assumptions))
    alone.unguarded = std::exchange(alone.group, *std::move(guarded));
  alone.schedules = Rank(alone.group, kAlone);
  // Any sizes suit a plain product or plain rows, but these stages must fit a tile.
  const bool is_demanding = alone.group.dot
                                ? alone.group.Has(Stage::kReduce) || alone.group.has_scores()
                                : alone.group.segment > 1 || alone.group.Has(Stage::kSelect);
  if (!alone.schedules.empty() &&
      !(alone.unguarded && is_demanding && Rank(*alone.unguarded, kWithoutLibrary).empty()))
    return alone;
  if (alone.group.segment > 1) {
    return Refusal{"limit", absl::StrCat("no schedule can reduce each ", alone.group.segment,
                                         " elements of a row while it holds the row")};
  }
  return Refusal{"limit",
                 "one kernel would need more registers or shared memory than the processor has"};
}

}  // namespace cinn_like
