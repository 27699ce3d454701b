// Builds a kernel's ops over an unlimited supply of register words.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <unordered_map>
#include <vector>

#include "absl/types/span.h"
#include "runtime/sim/decoding/kernel.h"

namespace cinn_like::sim {

// A register, constant or intermediate result. Only 64-bit values have a high word.
struct Value {
  Slot low = kNoSlot;
  Slot high = kNoSlot;
};

class Assembler {
 public:
  using Arguments = std::initializer_list<Value>;

  explicit Assembler(Kernel& kernel) : kernel_(kernel) {}

  // Later ops belong to the instruction on `line`, whose guard covers its effects and assignments.
  void StartInstruction(int line, Slot guard, bool guard_negated);

  Value Constant(uint64_t bits);
  // A constant whose value is given later, by Define.
  Value Placeholder();
  void Define(Value placeholder, uint32_t bits);
  Value Register(int bytes);
  // Lives within one instruction.
  Value Temporary(int bytes);

  // For a register that an instruction goes on reading after its op.
  void Pin(Slot slot) {
    if (slot >= 0) kernel_.pinned.push_back(slot);
  }

  int NewLabel();
  // The label names the next op.
  void Bind(int label);

  // Applies the stateless `scalar` to each lane, as a function of type `Signature`. Any undefined
  // input makes the whole result undefined.
  template <typename Signature, typename Scalar>
  Value Compute(Scalar /*scalar*/, Arguments arguments, Rounding rounding = Rounding::kNearest) {
    using Loop = Lanewise<Signature, Scalar>;
    return Emit(Loop::ForThisProcessor(), Loop::kResultWords, Loop::kArgumentWords, arguments,
                rounding);
  }

  // As Compute, for a function that selects, moves or combines single bits. Only the bytes that
  // depend on undefined ones become undefined.
  template <typename Signature, typename Scalar>
  Value ComputeBits(Scalar scalar, Arguments arguments) {
    const Value result = Compute<Signature>(scalar, arguments);
    kernel_.ops.back().bitwise = true;
    return result;
  }

  // Appends an op that runs under the guard. The reference lasts until the next op is added.
  Op& Effect(Handler handler, std::vector<Slot> inputs = {}, std::vector<Slot> outputs = {});

  // Writes each word of `destination`. Compute every result of an instruction before assigning any.
  void Assign(Value destination, Value value);

  // Resolves labels, ranks the ops and packs the register file.
  void Finish();

 private:
  Op& Append(Handler handler);
  Slot ConstantWord(uint32_t bits);
  Value NewValue(int bytes, bool temporary);
  void AssignWord(Slot destination, Slot value);
  Value Emit(LaneFunction function, int result_words, absl::Span<const int> argument_words,
             Arguments arguments, Rounding rounding);

  Kernel& kernel_;
  std::unordered_map<uint32_t, Slot> constants_;
  // By register word.
  std::vector<bool> is_temporary_;
  // The op that each label names.
  std::vector<int> labels_;

  int line_ = 0;
  Slot guard_ = kNoSlot;
  bool guard_negated_ = false;
  bool counted_ = false;
};

}  // namespace cinn_like::sim
