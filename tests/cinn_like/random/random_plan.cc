#include "tests/cinn_like/random/random_plan.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "passes/cuda/dots/dots.h"
#include "passes/memory/in_place.h"
#include "passes/parameters.h"
#include "tests/cinn_like/greedy_plan.h"
#include "tests/cinn_like/schedule_records.h"
#include "tests/cinn_like/tiny_tasks.h"

namespace cinn_like::random {
namespace {

bool Feeds(const Group& producer, const Group& reader) {
  return std::ranges::any_of(producer.outputs, [&](const Operand& output) {
    return std::ranges::count(reader.inputs, output.node, &Operand::node) > 0;
  });
}

// Lets `reader` compute for itself what it loads from `producer`, if it can.
void Recompute(const Graph& graph, const Backend& backend, const Group& producer, Group& reader) {
  if ((producer.reduces() && producer.rows != 1) || !Feeds(producer, reader)) return;
  GroupRequest request{.anchor = reader.anchor, .allow_cross_row = reader.folds_rows()};
  std::ranges::set_union(producer.members, reader.members, std::back_inserter(request.members));
  for (const Operand& output : reader.outputs) request.stores.push_back(output.node);
  const OrRefusal<Group> made = MakeGroup(graph, request);
  const Group* group = std::get_if<Group>(&made);
  if (group != nullptr &&
      std::holds_alternative<ScheduledGroup>(backend.ScheduleAlone(graph, *group)))
    reader = *group;
}

std::vector<ScheduledGroup> MergeRandomly(const Graph& graph, const Backend& backend,
                                          const Restraints& restraints, Draws& draws) {
  std::vector<Group> groups;
  for (const GroupRequest& request : FuseOps(graph, {backend, restraints}))
    groups.push_back(std::get<Group>(MakeGroup(graph, request)));
  for (int64_t moves = std::ssize(groups) * draws.Between(1, 10); moves > 0; --moves) {
    if (groups.size() < 2) break;
    const int64_t first = draws.Between(0, std::ssize(groups) - 2);
    const int64_t last = draws.OneIn(2) ? first + 1 : draws.Between(first, std::ssize(groups) - 1);
    const int64_t kind = draws.Between(0, 4);
    if (kind == 0) {
      Recompute(graph, backend, groups[first], groups[last]);
    } else if (kind < 3) {
      if (!Feeds(groups[first], groups[first + 1])) std::swap(groups[first], groups[first + 1]);
    } else if (auto joined = JoinGroups(graph, backend, groups, first, last)) {
      groups[first] = joined->unguarded.value_or(joined->group);
      groups.erase(groups.begin() + first + 1, groups.begin() + last + 1);
    }
  }
  std::vector<ScheduledGroup> scheduled;
  scheduled.reserve(groups.size());
  for (Group& group : groups)
    scheduled.push_back(std::get<ScheduledGroup>(backend.ScheduleAlone(graph, std::move(group))));
  return scheduled;
}

std::string OtherValue(const std::string& value, Draws& draws) {
  if (int64_t number = 0; absl::SimpleAtoi(value, &number)) {
    return absl::StrCat(draws.OneOf<int64_t>({number / 4, number / 2, number * 2, number * 4,
                                              number * 3, number + 1, 1, 2, 16, 32, 48, 64}));
  }
  if (value == "true" || value == "false") return value == "true" ? "false" : "true";
  return draws.OneOf<std::string>({"registers", "shared", "streamed"});
}

RatedSchedule Edited(const Group& group, const Backend& backend, RatedSchedule rated,
                     Draws& draws) {
  for (int64_t tries = draws.Between(1, 12); tries > 0; --tries) {
    const std::vector<std::string> all = absl::StrSplit(ParametersOf(rated.schedule), ',');
    const std::pair<std::string, std::string> old = absl::StrSplit(draws.OneOf(all), '=');
    rated = ScheduleWith(group, backend, {rated}, {{old.first, OtherValue(old.second, draws)}})
                .value_or(rated);
  }
  return rated;
}

// These synchronise or index the most, and small tensors seldom get them unasked.
bool IsIntricate(const RatedSchedule& rated) {
  if (const auto* tiling = std::get_if<Tiling>(&rated.schedule))
    return tiling->instruction == Tiling::kWarpgroup;
  if (const auto* tiling = std::get_if<cpu::Tiling>(&rated.schedule)) return tiling->patches;
  const auto* rows = std::get_if<RowSchedule>(&rated.schedule);
  return rows != nullptr &&
         (rows->exchange != Exchange::kNone || rows->transposes_in_shared || rows->has_patch());
}

void ScheduleRandomly(const Backend& backend, PlannedLaunch& launch, Draws& draws) {
  for (ScheduledGroup& part : launch) {
    std::vector<RatedSchedule> choices = part.schedules;
    const bool alone = launch.size() == 1;
    if (alone && !draws.OneIn(4))
      std::ranges::copy(backend.OtherForms(part.group), std::back_inserter(choices));
    if (std::ranges::any_of(choices, IsIntricate) && !draws.OneIn(3))
      std::erase_if(choices, std::not_fn(IsIntricate));
    RatedSchedule chosen = draws.OneOf(choices);
    if (alone && draws.OneIn(2)) chosen = Edited(part.group, backend, chosen, draws);
    // The others are for a cooperative grid that turns out not to fit.
    part.schedules.insert(part.schedules.begin(), chosen);
    const auto* rows = std::get_if<RowSchedule>(&chosen.schedule);
    if (rows == nullptr || !IsCooperative(part.group, *rows)) part.schedules.resize(1);
  }
}

}  // namespace

PlannedGraph PlanRandomly(const Graph& graph, const CompileOptions& options, Draws& draws) {
  const Target& target = options.target;
  Controls controls;
  for (absl::string_view pass : OptionalPasses()) {
    if (draws.OneIn(10)) controls.disabled.emplace(pass);
  }
  InPlaceNames in_place = options.in_place;
  PlannedGraph planned{Optimize(graph, options.numerics, target, controls, {}, &in_place)};
  const Graph& optimized = planned.graph;

  const std::unique_ptr<Backend> backend = BackendFor(options);
  Restraints restraints{.numerics = options.numerics};
  for (absl::string_view rule : FusionRules()) {
    if (draws.OneIn(12)) restraints.disabled.emplace(rule);
  }
  for (NodeId id = 0; id < optimized.size(); ++id) {
    if (IsComputed(optimized[id]) && draws.OneIn(20)) restraints.kept.insert(id);
  }
  Plan& plan = planned.plan;
  if (draws.OneIn(3)) {
    plan = PlanFusion(optimized, *backend, restraints);
  } else {
    plan.launches =
        PackGroups(MergeRandomly(optimized, *backend, restraints, draws), {*backend, restraints});
    plan.launches = SequenceLaunches(std::move(plan.launches), {*backend, restraints});
  }
  plan.in_place = InPlaceRequests(optimized, in_place).value();
  const auto* cpu = std::get_if<Cpu>(&target);
  if (cpu != nullptr && draws.OneIn(2)) OfferTinyTasks(*cpu, plan);
  for (PlannedLaunch& launch : plan.launches) ScheduleRandomly(*backend, launch, draws);
  return planned;
}

}  // namespace cinn_like::random
