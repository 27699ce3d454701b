#include "runtime/sim/decoding/assembler.h"

#include <algorithm>
#include <utility>

#include "runtime/sim/decoding/control_flow.h"
#include "runtime/sim/decoding/register_packing.h"
#include "runtime/sim/instructions/run_lanewise.h"

namespace cinn_like::sim {

void Assembler::StartInstruction(int line, Slot guard, bool guard_negated) {
  line_ = line;
  guard_ = guard;
  guard_negated_ = guard_negated;
  counted_ = false;
}

Slot Assembler::ConstantWord(uint32_t bits) {
  const auto [entry, added] =
      constants_.try_emplace(bits, ~static_cast<Slot>(kernel_.constants.size()));
  if (added) kernel_.constants.emplace_back().lanes.fill(bits);
  return entry->second;
}

Value Assembler::Constant(uint64_t bits) { return {ConstantWord(bits), ConstantWord(bits >> 32)}; }

Value Assembler::Placeholder() {
  const Slot slot = ~static_cast<Slot>(kernel_.constants.size());
  kernel_.constants.emplace_back();
  return {slot, ConstantWord(0)};
}

void Assembler::Define(Value placeholder, uint32_t bits) {
  kernel_.constants[~placeholder.low].lanes.fill(bits);
}

Value Assembler::NewValue(int bytes, bool temporary) {
  const auto first = static_cast<Slot>(is_temporary_.size());
  is_temporary_.resize(first + (bytes == 8 ? 2 : 1), temporary);
  return {first, bytes == 8 ? first + 1 : kNoSlot};
}

Value Assembler::Register(int bytes) { return NewValue(bytes, /*temporary=*/false); }
Value Assembler::Temporary(int bytes) { return NewValue(bytes, /*temporary=*/true); }

int Assembler::NewLabel() {
  labels_.push_back(-1);
  return static_cast<int>(labels_.size()) - 1;
}

void Assembler::Bind(int label) { labels_[label] = static_cast<int>(kernel_.ops.size()); }

Op& Assembler::Append(Handler handler) {
  return kernel_.ops.emplace_back(
      Op{.run = handler, .counted = !std::exchange(counted_, true), .line = line_});
}

Op& Assembler::Effect(Handler handler, std::vector<Slot> inputs, std::vector<Slot> outputs) {
  Op& op = Append(handler);
  op.guard = guard_;
  op.guard_negated = guard_negated_;
  op.inputs = std::move(inputs);
  op.outputs = std::move(outputs);
  return op;
}

Value Assembler::Emit(LaneFunction function, int result_words, absl::Span<const int> argument_words,
                      Arguments arguments, Rounding rounding) {
  Op& op = Append(&RunLanewise);
  op.function = function;
  op.rounding = rounding;
  const int* words = argument_words.data();
  for (const Value& argument : arguments) {
    op.inputs.push_back(argument.low);
    if (*words++ == 1) continue;
    op.inputs.push_back(argument.high == kNoSlot ? ConstantWord(0) : argument.high);
  }
  const Value result = Temporary(4 * result_words);
  op.outputs.push_back(result.low);
  if (result.high != kNoSlot) op.outputs.push_back(result.high);
  return result;
}

void Assembler::AssignWord(Slot destination, Slot value) {
  // The op that has just made the value can write it in place.
  if (value >= 0 && is_temporary_[value]) {
    Op& last = kernel_.ops.back();
    if (const auto output = std::ranges::find(last.outputs, value); output != last.outputs.end()) {
      *output = destination;
      last.guard = guard_;
      last.guard_negated = guard_negated_;
      return;
    }
  }
  Effect(&RunCopy, {value}, {destination}).overlaps_wgmma = true;
}

void Assembler::Assign(Value destination, Value value) {
  AssignWord(destination.low, value.low);
  if (destination.high == kNoSlot) return;
  AssignWord(destination.high, value.high == kNoSlot ? ConstantWord(0) : value.high);
}

void Assembler::Finish() {
  for (Op& op : kernel_.ops) {
    for (int& target : op.targets) target = labels_[target];
  }
  PackRegisters(RankOps(kernel_.ops), is_temporary_, kernel_);
}

}  // namespace cinn_like::sim
