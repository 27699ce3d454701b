#include <glog/logging.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "passes/cpu/lanes.h"
#include "passes/cpu/runs.h"

namespace cinn_like::kir {
namespace {

constexpr int kBufferAlignment = 16;

class Spreading {
 public:
  explicit Spreading(Kernel& kernel) : kernel_(kernel), first_lane_{{kernel.lane, 0}} {}

  void Run() {
    // A carried value becomes a vector only once its loop's body has been seen.
    do {
      changed_ = false;
      Mark(kernel_.body);
    } while (changed_);
    kernel_.body = RewriteBlocks(kernel_, kernel_.body, [&](const Block& block) {
      Block spread;
      for (Id id : block) {
        if (kernel_[id].lanes > 1) Spread(id, spread);
        if (kernel_[id].opcode == Opcode::kStore && !MayStream(kernel_[id]))
          kernel_[id].is_non_temporal = false;
        spread.push_back(id);
      }
      return spread;
    });
  }

 private:
  bool IsGathered(Expr index) const {
    return std::ranges::any_of(vector_symbols_,
                               [&](Expr symbol) { return index.DependsOn(symbol); });
  }
  bool Varies(Expr index) const { return index.DependsOn(kernel_.lane) || IsGathered(index); }
  bool IsVector(Id id) const { return id != kNone && kernel_[id].lanes > 1; }

  void MakeVector(Id id) {
    if (IsVector(id)) return;
    changed_ = true;
    kernel_[id].lanes = kernel_.lanes;
    if (kernel_[id].opcode == Opcode::kBind) vector_symbols_.push_back(kernel_[id].symbol);
  }

  void Mark(const Block& block) {
    for (Id id : block) {
      Instruction& instruction = kernel_[id];
      if (instruction.opcode >= Opcode::kFor) {
        MarkControl(instruction);
        continue;
      }
      // A boundary between vectors gives all lanes one mask.
      if (instruction.opcode == Opcode::kNegative && Varies(instruction.index) &&
          !Varies(instruction.index / kernel_.lanes)) {
        const Expr vectors = instruction.index / kernel_.lanes;
        instruction.index = vectors / std::max<int64_t>(vectors.variable_part().divisor(), 1);
      }
      const bool crosses_lanes = instruction.opcode == Opcode::kShuffle ||
                                 instruction.opcode == Opcode::kShiftLanes ||
                                 instruction.opcode == Opcode::kSwapBlocks;
      const bool is_scalar =
          instruction.opcode == Opcode::kUniform || instruction.opcode == Opcode::kFault;
      const bool reads_vector =
          IsVector(instruction.mask) ||
          std::ranges::any_of(instruction.operands, [&](Id operand) { return IsVector(operand); });
      if (!is_scalar && (crosses_lanes || reads_vector || Varies(instruction.index)))
        MakeVector(id);
    }
  }

  void MarkControl(const Instruction& control) {
    CHECK(!Varies(control.index) && !Varies(control.second));
    CHECK(control.opcode != Opcode::kIf || !IsVector(control.operands[0]));
    const size_t first = control.operands.size() - control.carried.size();
    for (size_t i = 0; i < control.carried.size(); ++i) {
      if (IsVector(control.operands[first + i]) || IsVector(control.yields[i]))
        MakeVector(control.carried[i]);
    }
    Mark(control.body);
    Mark(control.otherwise);
  }

  std::optional<uint64_t> NearOffsets(const Instruction& load) {
    if (IsGathered(load.index) || SizeOf(load.dtype) > 4) return std::nullopt;
    uint64_t offsets = 0;
    int64_t last = 0;
    for (int lane = 1; lane < kernel_.lanes; ++lane) {
      const Expr offset = Substitution{{kernel_.lane, lane}}(load.index) - first_lane_(load.index);
      if (!offset.is_constant() || offset.value() < last || offset.value() >= kernel_.lanes)
        return std::nullopt;
      last = offset.value();
      offsets |= static_cast<uint64_t>(last) << 4 * lane;
    }
    return offsets != 0 ? std::optional(offsets) : std::nullopt;
  }

  // Adds what it needs to `before`.
  void Spread(Id id, Block& before) {
    const Opcode opcode = kernel_[id].opcode;
    const bool is_access = opcode == Opcode::kLoad || opcode == Opcode::kStore;
    const bool binds_index = opcode == Opcode::kBind && kernel_[id].operands.empty();
    if (!is_access && !binds_index && opcode != Opcode::kNegative && opcode != Opcode::kIndexValue)
      return;

    const Expr index = kernel_[id].index;
    const std::optional<Expr> stride =
        IsGathered(index) ? std::nullopt : StrideAlong(index, kernel_.lane);
    // With a longer stride it changes its sign at the same lane as its quotient does.
    if (opcode == Opcode::kNegative && stride && stride->is_constant() && *stride != 0) {
      kernel_[id].index = first_lane_(index) / std::abs(stride->value());
      kernel_[id].second = stride->value() > 0 ? 1 : -1;
      return;
    }
    if (const auto offsets =
            opcode == Opcode::kLoad && !stride ? NearOffsets(kernel_[id]) : std::nullopt) {
      kernel_[id].index = first_lane_(index);
      kernel_[id].immediate = static_cast<int64_t>(*offsets);
      return;
    }
    if (stride && !binds_index && opcode != Opcode::kNegative) {
      kernel_[id].index = first_lane_(index);
      kernel_[id].second = *stride;
      return;
    }
    if (opcode == Opcode::kIndexValue) {
      kernel_[id].immediate = 1;
      return;
    }
    const Id indices = kernel_.Add(
        {.opcode = Opcode::kIndexValue, .dtype = kI64, .lanes = kernel_.lanes, .index = index});
    Spread(indices, before);
    before.push_back(indices);
    kernel_[id].operands.push_back(indices);
    kernel_[id].index = 0;
    if (opcode != Opcode::kNegative) return;
    before.push_back(kernel_.Add({.dtype = kI64, .constant = Scalar::FromInt(kI64, 0)}));
    kernel_[id].operands.push_back(before.back());
    kernel_[id].opcode = Opcode::kScalar;
    kernel_[id].map = {ScalarOp::kLess};
  }

  bool MayStream(const Instruction& store) const {
    const int unit = std::min(kernel_.lanes, kBufferAlignment / SizeOf(store.dtype));
    return store.lanes > 1 && store.second == 1 && store.mask == kNone &&
           ProvablyDivisible(store.index, unit);
  }

  Kernel& kernel_;
  Substitution first_lane_;
  std::vector<Expr> vector_symbols_;
  bool changed_ = false;
};

}  // namespace

}  // namespace cinn_like::kir

void cinn_like::cpu::SpreadLanes(kir::Kernel& kernel) { kir::Spreading(kernel).Run(); }
