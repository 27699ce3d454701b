#include "passes/cuda/rows/taps.h"

#include <algorithm>
#include <numeric>

namespace cinn_like::cuda {

std::vector<Taps> TapsOf(const Group& group) {
  std::vector<Taps> found;
  if (!group.length.is_constant()) return found;
  const Expr channel = Group::Inner(group.length);
  for (const Operand& input : group.inputs) {
    Taps taps{input.node, kBool, 0};
    const auto is_other_or_tap = [&](const Term& term) {
      if (term.kind != Term::kLoad || term.node != input.node) return true;
      taps.dtype = term.dtype;
      if (taps.count == 0) taps.count = StepAlong(term.position, channel);
      const Expr tap = term.position - channel * taps.count;
      return term.length == group.length && term.operands.empty() && term.guard == kNoTerm &&
             tap.is_constant() && tap.value() >= 0 && tap.value() < taps.count;
    };
    // An odd count puts the threads' taps in different banks.
    if (std::ranges::all_of(group.terms, is_other_or_tap) && taps.count > 1 && taps.count % 2 == 1)
      found.push_back(taps);
  }
  return found;
}

StagedTaps::StagedTaps(LoweringContext& context, const Group& group, const RowSchedule& schedule,
                       Expr inner_block)
    : b_(context.builder), group_(group) {
  if (!schedule.stages_taps) return;
  const int64_t channels = schedule.WidthFor(group.length);
  for (const Taps& taps : TapsOf(group)) {
    const int64_t elements = channels * taps.count;
    const DType dtype = taps.StagedType(schedule);
    const Copy copy{b_.Allocate(kir::Buffer::kShared, dtype, elements), inner_block * elements};
    const int lanes = static_cast<int>(std::gcd<int64_t>(kVectorBytes / SizeOf(dtype), channels));
    std::vector<std::pair<Expr, kir::Id>> passing;
    for (int64_t start = 0; start < elements; start += int64_t{schedule.threads()} * lanes) {
      for (int lane = 0; lane < lanes; ++lane) {
        const Expr own = start + b_.thread() * lanes + lane;
        const kir::Id exists =
            b_.Both(b_.Below(own, elements),
                    b_.Below(copy.first + own, context.graph[taps.node].type.elements()));
        passing.emplace_back(own, b_.Load(context.buffers.at(taps.node), copy.first + own, exists));
      }
    }
    for (const auto& [own, value] : passing)
      b_.Store(copy.buffer, own, value, b_.Below(own, elements));
    copies_[taps.node] = copy;
  }
  b_.Do(kir::Opcode::kBarrier);
}

void StagedTaps::Load(TermId load, Point& point) const {
  const Term& term = group_.terms[load];
  const Copy& copy = copies_.at(term.node);
  point.SetLoaded(load, b_.LoadSettled(copy.buffer, point.Here(term.position) - copy.first));
}

}  // namespace cinn_like::cuda
