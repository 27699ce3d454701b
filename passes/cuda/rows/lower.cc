#include "passes/cuda/rows/lower.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "passes/analysis/row_traits.h"
#include "passes/cuda/rows/patch.h"
#include "passes/cuda/rows/selection.h"
#include "passes/cuda/rows/taps.h"
#include "passes/kernel/loops.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;
using kir::kNone;
using kir::Opcode;

constexpr int kMostLoadsAhead = 8;

class GroupLowering {
 public:
  GroupLowering(LoweringContext& context, const Group& group, const RowSchedule& schedule,
                Grid grid, Expr block, StagedPatch* patch)
      : context_(context),
        b_(context.builder),
        group_(group),
        schedule_(schedule),
        layout_(b_, schedule, grid, block),
        patch_(patch),
        taps_(context, group, schedule, layout_.inner_block) {}

  void Run() {
    for (int i = 0; i < group_.stages.size(); ++i) {
      const Stage& stage = group_.stages[i];
      if (!stage.folds_rows()) continue;
      const int64_t count = stage.columns == 1 ? 1
                                               : schedule_.StepsFor(stage.columns) *
                                                     schedule_.VectorFor(stage.columns);
      sums_.push_back({i, std::vector<Accumulator>(count, NewAccumulator(stage))});
    }
    if (layout_.grid.rows == Tiles()) {
      Tile(layout_.row_block);
    } else {
      ForEachTile();
    }
    if (!sums_.empty()) FinishAcrossRows(context_, group_, schedule_, layout_, sums_);
  }

 private:
  // Rows -----------------------------------------------------------------------------------------

  Expr Tiles() const { return CeilDiv(group_.rows, schedule_.rows_per_block()); }

  Expr AllRows() const { return Tiles() * schedule_.rows_per_block(); }

  void ForEachTile() {
    // The next tile writes the scratch that this one read. If that is only for the warps' partial
    // results, the tiles take turns at two copies.
    const bool alternates =
        group_.folds_rows() && group_.segment == 1 && schedule_.rows_per_thread() == 1;
    Id parity = b_.Constant(kI32, 0);
    Carried carried = ColumnStates();
    if (alternates) carried.push_back(&parity);
    b_.For({"tile", layout_.row_block, Tiles(), layout_.grid.rows}, carried, [&](Expr tile) {
      if (alternates) bank_ = b_.BindValue("bank", parity, 2);
      if (group_.folds_rows()) rows_ahead_ = layout_.grid.rows * schedule_.rows_per_block();
      Tile(tile);
      if (alternates) parity = b_.Convert(b_.IndexValue(1 - bank_), kI32);
      if (!alternates && b_.kernel().shared_bytes > 0) b_.Do(Opcode::kBarrier);
    });
    if (alternates) b_.Do(Opcode::kBarrier);
  }

  // Unswitches: one test picks a body without masks for every tile but a partial last one.
  void Tile(Expr tile) {
    const Expr whole = group_.rows / schedule_.rows_per_block();
    // Open rows seldom fill their tiles, and are not worth a second body for a single mask.
    const bool one_mask = !group_.rows.is_constant() && group_.rows % schedule_.rows.vector == 0 &&
                          schedule_.rows.unroll == 1;
    const bool masks_differ = group_.rows % schedule_.rows_per_block() != 0 &&
                              schedule_.rows_per_thread() > 1 && !one_mask;
    if (!masks_differ || whole == 0 || schedule_.exchange != Exchange::kNone)
      return Rows(tile, /*is_whole=*/false);
    b_.If(
        b_.Below(tile, whole), [&] { Rows(b_.Bind("tile", tile, whole), /*is_whole=*/true); },
        [&] { Rows(whole, /*is_whole=*/false); });
  }

  void Rows(Expr tile, bool is_whole) {
    const AxisSplit& split = schedule_.rows;
    tile_ = tile;
    rows_.clear();
    made_.clear();
    for (int copy = 0; copy < split.unroll; ++copy) {
      const Expr first =
          ((tile * split.unroll + copy) * split.threads + layout_.row_thread) * split.vector;
      for (int lane = 0; lane < split.vector; ++lane)
        rows_.push_back({first + lane, is_whole ? kNone : b_.Below(first + lane, group_.rows)});
    }
    if (patch_ != nullptr) {
      patch_->Stage(tile, layout_);
      for (Place& row : rows_) row.mask = patch_->Exists(row.index);
    }
    shared_.emplace(context_, group_, schedule_, layout_, tile, rows_);
    selections_.emplace(context_, group_, schedule_, layout_);
    results_.assign(rows_.size(), RowResults(group_.stages.size()));
    inner_blocks_ = layout_.grid.inner;
    inner_block_ = layout_.inner_block;
    Passes(0);
    if (schedule_.exchange == Exchange::kCluster) b_.Do(Opcode::kClusterWait);
  }

  // Runs the passes from `first` on.
  void Passes(int first) {
    for (pass_ = first; pass_ < group_.passes; ++pass_) {
      std::vector<Accumulators> filled = Pass();
      for (const auto& [node, sort] : sorts_) context_.sorted[node] = sort.Run();
      sorts_.clear();
      const bool has_selected = selections_->Run(results_[0]);
      if (filled[0].empty()) {
        if (has_selected && schedule_.exchange == Exchange::kCluster) ArriveIfLast();
        continue;
      }
      const SharedRows shared(b_, layout_.inner_axis, std::move(filled));
      AllReduceInBlock(b_, shared.axis(), shared.accumulators(), bank_);
      if (schedule_.exchange == Exchange::kCluster) {
        ExchangeInCluster(shared);
      } else if (schedule_.exchange != Exchange::kNone && inner_blocks_ != 1) {
        return ExchangeThroughWorkspace(shared);
      }
      shared.HandBack();
    }
  }

  void ExchangeInCluster(const SharedRows& shared) {
    AllReduceInCluster(b_, shared.axis(), schedule_.inner.blocks, shared.accumulators());
    ArriveIfLast();
  }

  // A block leaves only once its peers have read it. Arriving before the stores keeps the barrier
  // from waiting for them.
  void ArriveIfLast() {
    const auto later = [&](const Stage& stage) {
      return (stage.reduces_row() || stage.kind == Stage::kSelect) && stage.pass > pass_;
    };
    if (std::ranges::none_of(group_.stages, later)) b_.Do(Opcode::kClusterArrive);
  }

  // Then runs the remaining passes.
  void ExchangeThroughWorkspace(const SharedRows& shared) {
    const Expr blocks = layout_.grid.inner;
    const ThreadAxis axis = shared.axis();
    const int rows = schedule_.threads() / axis.threads;
    const Mailbox mailbox(b_, kir::Buffer::kWorkspace, shared.accumulators(),
                          Tiles() * blocks * rows);
    const auto slot_of = [&](Expr block) {
      return (tile_ * blocks + block) * rows + axis.Across(b_.thread());
    };
    mailbox.Put(slot_of(inner_block_), b_.Below(axis.Along(b_.thread()), 1));

    const bool all_wait = schedule_.exchange == Exchange::kGrid;
    const Id arrival = b_.Emit({.opcode = all_wait ? Opcode::kGridBarrier : Opcode::kArriveLast,
                                .index = layout_.row_block + b_.AllocateCounters(layout_.grid.rows),
                                .second = blocks});
    b_.If(all_wait ? kNone : arrival, [&] {
      mailbox.Collect(axis.Along(b_.thread()), axis.threads, blocks, slot_of);
      AllReduceInBlock(b_, axis, shared.accumulators());
      shared.HandBack();
      if (!all_wait) {
        inner_blocks_ = 1;
        inner_block_ = 0;
      }
      Passes(pass_ + 1);
    });
  }

  // One pass over the rows -----------------------------------------------------------------------

  // Returns the accumulators that it filled, for each of the thread's rows.
  std::vector<Accumulators> Pass() {
    std::vector<Accumulators> accumulators(rows_.size());
    std::set<Expr, decltype(&IsShorter)> lengths(IsShorter);
    for (size_t i = 0; i < group_.stages.size(); ++i) {
      const Stage& stage = group_.stages[i];
      if (!stage.RunsIn(pass_)) continue;
      lengths.insert(stage.length);
      if (stage.kind == Stage::kSort)
        sorts_.try_emplace(stage.node, b_, stage, schedule_, layout_, rows_[0].index, AllRows());
      if (!stage.reduces_row()) continue;
      for (size_t row = 0; row < rows_.size(); ++row)
        accumulators[row].push_back(&results_[row][i].emplace(NewAccumulator(stage)));
    }
    FindLoads();
    for (TermId load : loads_) lengths.insert(group_.terms[load].length);
    // What is the same along the row is computed before any loop over it.
    for (size_t row = 0; row < rows_.size() && group_.length != 1 && !Slides(); ++row) {
      Point start(context_, group_, rows_[row], {}, 1, &results_[row]);
      for (TermId id = 0; id < group_.terms.size(); ++id) {
        if (group_.terms[id].length == 1 && IsNeeded(group_.terms[id])) start.Value(id);
      }
    }
    for (Expr length : lengths) length != 1 && group_.is_ragged() ? SweepRagged() : Sweep(length);
    return accumulators;
  }

  // Each term is then computed at all of a thread's points before the next, so that a window's
  // elements need their registers only briefly.
  bool Slides() const {
    if (patch_ != nullptr) return true;
    return group_.slides_over != kNoNode && schedule_.residence == Residence::kRegisters &&
           group_.segment == 1 && !scans_ && !schedule_.transposes_in_shared;
  }

  bool IsNeeded(const Term& term) const { return (term.passes >> pass_ & 1) != 0; }

  // Whether it is a load that needs an index. In a table that is a concat, the index may appear
  // only in the guard of a part of one element.
  bool IsGathered(TermId load) const {
    if (group_.terms[load].kind != Term::kLoad) return false;
    const std::vector<bool> behind = TermsBehind(group_, {load});
    for (TermId id = 0; id < load; ++id) {
      if (behind[id] && group_.terms[id].kind == Term::kIndex) return true;
    }
    return false;
  }

  // A row in registers reads each input in one pass, even those parts that a later pass needs at
  // other positions.
  void FindLoads() {
    std::set<NodeId> read;
    for (const Term& term : group_.terms) {
      if (IsNeeded(term) && IsStreamed(group_, term)) read.insert(term.node);
    }
    loads_.clear();
    for (TermId id = 0; id < group_.terms.size(); ++id) {
      const Term& term = group_.terms[id];
      // A gather's index may come from a segment, a scan or a patch, which all come later.
      if ((group_.segment > 1 || scans_ || patch_ != nullptr) && IsGathered(id)) continue;
      const bool early = schedule_.residence == Residence::kRegisters && term.ready == pass_ &&
                         IsStreamed(group_, term) && read.contains(term.node);
      if (term.kind == Term::kLoad && (IsNeeded(term) || early)) loads_.push_back(id);
    }
  }

  // This thread's place among all that share its rows.
  Expr Self() const { return inner_block_ * schedule_.inner.threads + layout_.inner_thread; }

  // The thread's vectors in `count` steps along an axis, whose points exist up to `end`.
  Batch Steps(Expr length, Expr end, Expr first, int64_t count, bool has_room) const {
    const int vector = schedule_.VectorFor(length);
    const Expr width = inner_blocks_ * schedule_.inner.threads;
    const int lanes = layout_.inner_axis.lanes();
    Batch batch{length, vector, {}, first, has_room};
    for (int64_t step = 0; step < count; ++step) {
      // For a scan, all of a warp's steps lie together.
      const Expr own = scans_
                           ? (Self() / lanes * count + step) * lanes + layout_.inner_thread % lanes
                           : step * width + Self();
      const Expr start = HeadOfRow(rows_[0].index, length, vector) + (first * width + own) * vector;
      const Id mask = b_.Below(start + (vector - 1), end);
      for (int lane = 0; lane < vector; ++lane) batch.places.push_back({start + lane, mask});
    }
    return batch;
  }

  // The thread's rows all have one length. Those of a warp need not, so the loop has no barrier.
  void SweepRagged() {
    const Stage& stage = group_.stages[0];
    const Expr end = Point(context_, group_, rows_[0], {}, 1, &results_[0])
                         .Count(stage.own_length, stage.most_length);
    const int unroll = schedule_.inner.unroll;
    Loop(stage.length, CeilDiv(end, inner_blocks_ * schedule_.inner.threads * unroll),
         [&](Expr trip) {
           Visit(Steps(stage.length, end, trip * unroll, unroll, /*has_room=*/false));
         });
    b_.Do(Opcode::kWarpBarrier);
  }

  void SeekPositions(Expr length, int64_t trips) {
    const auto fold_trip = [&](const Stage& stage, size_t row, Expr trip, Accumulator& into) {
      const int unroll = schedule_.inner.unroll;
      std::vector<Contribution> batch;
      for (const Place& place : Steps(length, length, trip * unroll, unroll, false).places)
        batch.push_back(Point(context_, group_, rows_[row], place, length).ContributionTo(stage));
      into.Add(batch);
    };
    for (size_t i = 0; i < group_.stages.size(); ++i) {
      const Stage& stage = group_.stages[i];
      if (stage.length != length) continue;
      std::vector<Accumulator> best(rows_.size(), NewAccumulator(stage));
      Carried carried;
      for (Accumulator& each : best) AddStates(each, carried);
      b_.For({"trip", 0, trips}, carried, [&](Expr trip) {
        for (size_t row = 0; row < rows_.size(); ++row) {
          Accumulator extreme(b_,
                              stage.combiner == Combiner::kArgMax ? Combiner::kMax : Combiner::kMin,
                              group_.terms[stage.value].dtype);
          fold_trip(stage, row, trip, extreme);
          best[row].Add({{extreme.Result(0), kNone, trip}});
        }
      });
      for (size_t row = 0; row < rows_.size(); ++row)
        fold_trip(stage, row, b_.BindValue("trip", best[row].Result(0), trips),
                  results_[row][i].value());
    }
  }

  void StartScans(Expr length) {
    carries_.clear();
    for (int i = 0; i < group_.stages.size(); ++i) {
      const Stage& stage = group_.stages[i];
      if (stage.kind != Stage::kScan || stage.length != length) continue;
      const DType type = CarryType(stage.combiner, group_.terms[stage.value].dtype);
      carries_[i].assign(rows_.size(), b_.Constant(ScanIdentity(stage.combiner, type)));
    }
  }

  // Visits this thread's points on an inner axis: the whole vectors, then what lies around them.
  void Sweep(Expr length) {
    const int vector = schedule_.VectorFor(length);
    const Expr width = inner_blocks_ * schedule_.inner.threads;
    const Expr head = HeadOfRow(rows_[0].index, length, vector);
    const auto visit_steps = [&](Expr first, int64_t count, bool has_room) {
      Visit(Steps(length, length, first, count, has_room));
    };
    const int unroll = schedule_.inner.unroll;
    const auto loop = [&](int64_t first, Expr trips, bool has_room) {
      Loop(length, trips, [&](Expr trip) { visit_steps(first + trip * unroll, unroll, has_room); });
    };
    StartScans(length);

    // A card with fewer SMs has fewer blocks for the row, and each takes more steps than planned.
    const Expr steps = CeilDiv(length / vector, width);
    const int64_t planned_width = width.range().max;
    const Expr planned_steps = CeilDiv(length / vector, planned_width);
    const bool keeps = schedule_.residence == Residence::kShared;
    if (schedule_.residence == Residence::kRegisters) {
      visit_steps(0, steps.range().max, keeps);
    } else if (!keeps && steps != planned_steps) {
      loop(0, CeilDiv(steps, unroll), keeps);
    } else if (!length.is_constant()) {
      const Expr kept_steps =
          steps == planned_steps ? steps : Min(steps, KeptSteps(schedule_, length));
      loop(0, CeilDiv(kept_steps, unroll), keeps);
    } else {
      // The whole trips need no masks.
      const int64_t trips = (length.value() - head.range().max) / vector / planned_width / unroll;
      const int64_t rest = planned_steps.value() - trips * unroll;
      if (trips == 1) b_.Forgetting([&] { visit_steps(0, unroll, keeps); });
      if (trips > 1)
        SeeksPositions(group_, schedule_) ? SeekPositions(length, trips) : loop(0, trips, keeps);
      b_.Forgetting([&] { visit_steps(trips * unroll, rest, keeps); });
    }
    // Each pass reads again what shared memory has no room for.
    if (keeps && steps != planned_steps) {
      const int64_t kept = KeptSteps(schedule_, length);
      loop(kept, CeilDiv(Max(steps - kept, 0), unroll), /*has_room=*/false);
    }

    if (length % vector == 0) return;
    Batch edges{length};
    const Expr self = Self();
    // An open row may end before its head does.
    const Expr tail = head + Max(length - head, 0) / vector * vector;
    for (int64_t step = 0; step * width.range().min < vector - 1; ++step) {
      const Expr place = self + step * width;
      edges.places.push_back({place, b_.Below(place, Min(head, length))});
      edges.places.push_back({tail + place, b_.Below(tail + place, length)});
    }
    std::erase_if(edges.places, [&](const Place& place) { return b_.IsNever(place.mask); });
    Visit(edges);
  }

  void Visit(const Batch& batch) {
    std::vector<Point> points;
    points.reserve(rows_.size() * batch.places.size());
    for (size_t row = 0; row < rows_.size(); ++row) {
      for (const Place& place : batch.places)
        points.emplace_back(context_, group_, rows_[row], place, batch.length, &results_[row]);
    }
    selections_->LoadRanks(pass_, batch, points);
    // Loads come first, to be in flight together. Past a few, they would only take registers.
    int ahead = 0;
    std::vector<TermId> transposed;
    for (TermId load : loads_) {
      const Term& term = group_.terms[load];
      if (term.length != batch.length || taps_.Has(term)) continue;
      if (schedule_.transposes_in_shared && IsTransposed(group_, term)) {
        transposed.push_back(load);
      } else if (batch.has_room && IsKeptInShared(group_, term)) {
        shared_->LoadKept(load, pass_, batch, points);
      } else if (!IsNeeded(term) || ahead++ < kMostLoadsAhead) {
        for (Point& point : points) point.Loaded(load);
      }
    }
    if (Slides()) SumWindows(batch, points);
    if (rows_ahead_ != 0) Prefetch(batch, rows_ahead_, 0);
    if (!carries_.empty() && schedule_.residence != Residence::kRegisters)
      Prefetch(batch, 0, inner_blocks_ * schedule_.inner.threads * std::ssize(batch.places));
    if (!transposed.empty() && !points.empty())
      shared_->LoadTransposed(transposed, batch, points, results_[0]);
    for (size_t i = 0; i < group_.stages.size(); ++i) {
      const Stage& stage = group_.stages[i];
      if (stage.length != batch.length) continue;
      if ((stage.reading_passes >> pass_ & 1) != 0 && !points.empty())
        RunOnDemand(static_cast<int>(i), batch, points);
      if (!stage.RunsIn(pass_)) continue;
      if (stage.stores_row()) {
        for (Point& point : points) point.Store(stage);
      } else if (stage.kind == Stage::kSelect) {
        selections_->Take(static_cast<int>(i), points);
      } else if (stage.kind == Stage::kSort) {
        const KeyRow& keys = sorts_.at(stage.node).unsorted();
        for (Point& point : points) {
          const auto [index, mask] = point.On(Axis::kInner);
          b_.Store(keys.buffer, keys.SlotOf(index), point.Value(stage.value), mask);
        }
      } else {
        Accumulate(static_cast<int>(i), points);
      }
    }
    selections_->KeepValues(pass_, batch, points);
  }

  // One vector of channels at a time.
  void SumWindows(const Batch& batch, std::vector<Point>& points) {
    for (size_t first = 0; first < batch.places.size(); first += batch.vector) {
      const auto compute = [&](TermId id, size_t row) {
        const Term& term = group_.terms[id];
        if (term.length != batch.length || !IsNeeded(term)) return;
        for (int lane = 0; lane < batch.vector; ++lane) {
          Point& point = points[row * batch.places.size() + first + lane];
          if (term.kind == Term::kStaged) patch_->Load(id, row, point);
          if (taps_.Has(term)) taps_.Load(id, point);
          if (term.ready == 0) point.Value(id);
        }
      };
      if (patch_ != nullptr) {
        patch_->InOrderOfCells(compute);
        continue;
      }
      for (TermId id = 0; id < group_.terms.size(); ++id) {
        for (size_t row = 0; row < rows_.size(); ++row) compute(id, row);
      }
    }
  }

  // A resident block has few others on its SM to keep memory busy while it reduces and stores, and
  // nor has one that waits for a scan. They ask for the points that are so far ahead.
  void Prefetch(const Batch& batch, Expr rows_ahead, Expr points_ahead) {
    for (TermId load : loads_) {
      const Term& term = group_.terms[load];
      if (term.length != batch.length || !IsStreamed(group_, term) || !term.operands.empty() ||
          term.guard != kNoTerm || std::countr_zero(term.passes) < pass_)
        continue;
      for (const Place& row : rows_) {
        const Expr next = row.index + rows_ahead;
        for (size_t i = 0; i < batch.places.size(); i += batch.vector) {
          const Expr inner = batch.places[i].index + points_ahead;
          Point point(context_, group_, {next, b_.Below(next, group_.rows)},
                      {inner, b_.Below(inner, batch.length)}, batch.length);
          if (b_.IsNever(point.Mask())) continue;
          b_.Emit({.opcode = Opcode::kPrefetch,
                   .mask = point.Mask(),
                   .buffer = context_.buffers.at(term.node),
                   .index = point.Here(term.position)});
        }
      }
    }
  }

  // A row in registers keeps the results for the later passes.
  void RunOnDemand(int index, const Batch& batch, std::vector<Point>& points) {
    if (const auto found = made_.find(index); found != made_.end()) {
      for (size_t i = 0; i < points.size(); ++i) points[i].SetResult(index, found->second[i]);
      return;
    }
    if (group_.stages[index].kind == Stage::kScan) {
      const int64_t count = std::ssize(batch.places) / batch.vector;
      const Expr first = batch.first_step.value();
      const Expr steps =
          CeilDiv(batch.length, inner_blocks_ * schedule_.inner.threads * batch.vector);
      ScanPoints(
          b_, group_, index, layout_,
          {absl::MakeSpan(points), batch.vector, rows_, AllRows(),
           first.is_constant() ? 0 : first / count, first.is_constant() ? 1 : steps / count + 1},
          absl::MakeSpan(carries_.at(index)));
    } else {
      ReduceSegments(index, batch, points);
    }
    for (size_t i = 0; schedule_.residence == Residence::kRegisters && i < points.size(); ++i)
      made_[index].push_back(points[i].GivenResult(index));
  }

  // Each segment lies in one vector, in those of neighbouring threads, or in whole steps.
  void ReduceSegments(int index, const Batch& batch, std::vector<Point>& points) {
    const Stage& stage = group_.stages[index];
    const auto own = static_cast<size_t>(std::max(std::min<int64_t>(batch.vector, group_.segment),
                                                  group_.segment / schedule_.inner.threads));
    std::vector<Accumulator> segments(points.size() / own, NewAccumulator(stage));
    Accumulators all;
    for (Accumulator& segment : segments) {
      std::vector<Contribution> parts(own);
      for (size_t i = 0; i < own; ++i)
        parts[i] = points[all.size() * own + i].ContributionTo(stage);
      segment.Add(parts);
      all.push_back(&segment);
    }
    const ThreadAxis axis{static_cast<int>(group_.segment / own), layout_.inner_axis.stride};
    AllReduceInBlock(b_, axis, all);
    // The next trip of a loop writes the same slots.
    if (axis.threads > Gpu::kWarpSize) b_.Do(Opcode::kBarrier);
    for (size_t i = 0; i < points.size(); ++i)
      points[i].SetResult(index, segments[i / own].Results());
  }

  // `points` are those of each row in turn.
  void Accumulate(int index, std::vector<Point>& points) {
    const Stage& stage = group_.stages[index];
    const bool own_row = stage.reduces_row();
    std::vector<Contribution> all;
    all.reserve(points.size());
    for (Point& point : points) all.push_back(point.ContributionTo(stage));
    Accumulators targets;
    if (own_row) {
      for (RowResults& results : results_) targets.push_back(&results[index].value());
    } else {
      for (Accumulator& accumulator : SumsOf(index)) targets.push_back(&accumulator);
    }
    const size_t each = all.size() / targets.size();
    for (size_t i = 0; i < targets.size(); ++i)
      targets[i]->Add(absl::MakeSpan(all).subspan(i * each, each));
  }

  // Accumulators ---------------------------------------------------------------------------------

  Accumulator NewAccumulator(const Stage& stage) const { return AccumulatorFor(b_, group_, stage); }

  std::vector<Accumulator>& SumsOf(int stage) {
    return std::ranges::find(sums_, stage, &ColumnSums::stage)->accumulators;
  }

  std::vector<Id*> ColumnStates() {
    std::vector<Id*> carried;
    for (ColumnSums& sums : sums_) {
      for (Accumulator& accumulator : sums.accumulators) AddStates(accumulator, carried);
    }
    return carried;
  }

  // Along an inner axis. A row may be far longer than the one that its threads were counted for.
  void Loop(Expr length, Expr trips, absl::FunctionRef<void(Expr)> body) {
    std::vector<Accumulator*> rounding;
    Carried exact = ColumnStates();
    for (size_t i = 0; i < group_.stages.size(); ++i) {
      const Stage& stage = group_.stages[i];
      if (!stage.reduces_row() || !stage.RunsIn(pass_) || stage.length != length) continue;
      const bool picks = op::Reduce{stage.combiner}.compares();
      for (RowResults& results : results_) {
        if (IsFloat(group_.terms[stage.value].dtype) && !picks) {
          rounding.push_back(&results[i].value());
        } else {
          AddStates(results[i].value(), exact);
        }
      }
    }
    for (auto& [stage, carries] : carries_) {
      for (Id& carry : carries) exact.push_back(&carry);
    }
    Fold(b_, "trip", 0, trips, trips, rounding, body, exact);
  }

  LoweringContext& context_;
  kir::Builder& b_;
  const Group& group_;
  const RowSchedule& schedule_;
  const ThreadLayout layout_;
  StagedPatch* const patch_;
  const StagedTaps taps_;
  const bool scans_ = group_.Has(Stage::kScan);
  std::vector<ColumnSums> sums_;

  // In a loop over tiles: the copy of the scratch to use, and the distance to the next tile's rows.
  Expr bank_ = 0;
  Expr rows_ahead_ = 0;

  // Of the tile: this thread's rows and their results, the blocks that still share them, and the
  // loads that pass through shared memory.
  Expr tile_;
  std::vector<Place> rows_;
  std::vector<RowResults> results_;
  Expr inner_blocks_ = 1;
  Expr inner_block_;
  std::optional<SharedLoads> shared_;
  std::optional<Selections> selections_;
  // By stage: what one that runs on demand has given to each point.
  absl::flat_hash_map<int, std::vector<State>> made_;

  // Of the pass.
  int pass_ = 0;
  std::vector<TermId> loads_;
  std::map<NodeId, RowSort> sorts_;
  // Of the sweep: for each scan, the totals of the thread's rows so far.
  std::map<int, std::vector<Id>> carries_;
};

}  // namespace

ThreadLayout::ThreadLayout(kir::Builder& builder, const RowSchedule& schedule, Grid grid,
                           Expr block)
    : grid(grid),
      row_axis{schedule.rows.threads, schedule.rows_fastest ? 1 : schedule.inner.threads},
      inner_axis{schedule.inner.threads, schedule.rows_fastest ? schedule.rows.threads : 1},
      row_thread(row_axis.Along(builder.thread())),
      inner_thread(inner_axis.Along(builder.thread())),
      row_block(block / grid.inner),
      inner_block(block % grid.inner) {
  if (grid.inner.is_constant()) return;
  // The algebra would not know the ranges of these two.
  row_block = builder.Bind("row_block", row_block, grid.rows);
  inner_block = builder.Bind("inner_block", inner_block, grid.inner);
}

void ThreadLayout::Meet(kir::Builder& builder) const {
  if (grid.inner == 1) return builder.Do(Opcode::kBarrier);
  builder.Emit({.opcode = Opcode::kGridBarrier,
                .index = row_block + builder.AllocateCounters(grid.rows),
                .second = grid.inner});
}

void LowerRows(LoweringContext& context, const Group& group, const RowSchedule& schedule,
               Expr block) {
  const Grid grid = GridOf(group, schedule, context.sms);
  if (schedule.has_patch()) {
    StagedPatch patch(context, group, schedule);
    return GroupLowering(context, patch.group(), schedule, grid, block, &patch).Run();
  }
  GroupLowering(context, group.slides_over == kNoNode ? group : WithLoadsUnwrapped(group), schedule,
                grid, block, /*patch=*/nullptr)
      .Run();
}

}  // namespace cinn_like::cuda
