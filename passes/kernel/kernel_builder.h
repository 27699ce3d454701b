// Appends instructions to a kernel. It reuses equal values that are in scope and folds what it can
// prove, so its callers emit the general case and get the special one.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "passes/kernel/kernel_ir.h"

namespace cinn_like::kir {

class Builder {
 public:
  Builder(Expr blocks, int threads);
  // For a CPU with vectors of this many lanes.
  explicit Builder(int lanes);

  Expr thread() const { return thread_; }
  Expr block() const { return block_; }
  Expr lane() const { return kernel_.lane; }
  int lanes() const { return kernel_.lanes; }
  Kernel& kernel() { return kernel_; }
  DType TypeOf(Id id) const { return kernel_[id].dtype; }
  Kernel Finish() &&;

  int AddParameter(Buffer::Space space, DType dtype);
  // On a CPU: the input that is `distance` parameters after `first`, and has its type.
  int ChooseParameter(int first, Expr distance);
  // In shared memory, scratch or the workspace.
  int Allocate(Buffer::Space space, DType dtype, Expr elements, int alignment = 16);
  // Returns the number of the first.
  Expr AllocateCounters(Expr count);

  Id Constant(Scalar value);
  Id Constant(DType dtype, double value) { return Constant(Scalar::FromDouble(dtype, value)); }
  Id Zeros(DType dtype, int lanes);
  Id Apply(const op::Map& map, absl::Span<const Id> operands);
  Id Apply(ScalarOp op, absl::Span<const Id> operands) { return Apply(op::Map{op}, operands); }
  Id Convert(Id value, DType to);
  Id IndexValue(Expr index);
  Id Address(int buffer, Expr index);
  Id AddressBits(int buffer, Expr index);
  // A scalar is a vector of one lane.
  Id Lane(Id vector, int lane);
  Id Pack(DType dtype, absl::Span<const Id> lanes);
  // The value in the thread, or the lane, whose number differs by xor `distance`.
  Id Shuffle(Id value, int64_t distance);

  // Masks. These take and give kNone for "always".
  Id Below(Expr index, Expr limit);
  Id Both(Id a, Id b);
  Id Select(Id mask, Id chosen, Id otherwise);
  bool IsNever(Id mask) const;

  Id Load(int buffer, Expr index, Id mask = kNone);
  // From a buffer that the kernel has written for the last time, so that equal loads are one.
  Id LoadSettled(int buffer, Expr index, int lanes = 1);
  void Store(int buffer, Expr index, Id value, Id mask = kNone);
  // For the opcodes that need no folding.
  Id Emit(Instruction instruction);
  // Likewise, for an effect that needs no more than this.
  void Do(Opcode opcode, absl::InlinedVector<Id, 3> operands = {}, int64_t immediate = 0,
          Id mask = kNone);

  // A symbol for an index or a value, which the caller knows to lie in [0, extent).
  Expr Bind(absl::string_view name, Expr index, Expr extent);
  Expr BindValue(absl::string_view name, Id value, Expr extent);

  struct Loop {
    absl::string_view name;
    Expr first;
    Expr limit;
    // A positive size.
    Expr step = 1;
  };
  // `body` reads and updates the values that `carried` points to, and so does the loop as a whole.
  void For(const Loop& loop, absl::Span<Id* const> carried, absl::FunctionRef<void(Expr)> body);
  // They do not nest, and each has the scratch to itself.
  void Parallel(absl::string_view name, Expr count, absl::FunctionRef<void(Expr)> body);
  // All threads of a block must agree on `condition`. The branches overlay their shared memory.
  void If(
      Id condition, absl::FunctionRef<void()> body, absl::FunctionRef<void()> otherwise = [] {});
  // `body` may update the values that `carried` points to.
  void If(Id condition, absl::Span<Id* const> carried, absl::FunctionRef<void()> body);
  // Values made in `body` are not reused after it, so they need not stay in registers.
  void Forgetting(absl::FunctionRef<void()> body);

 private:
  struct Hash {
    size_t operator()(const Instruction& instruction) const;
  };

  Id Append(Instruction instruction);
  // An equal instruction that is in scope, or else a new one.
  Id Reuse(Instruction instruction);
  Block Nested(absl::FunctionRef<void()> body);
  // Gives a loop or branch its body.
  void AppendCarrying(Instruction instruction, absl::Span<Id* const> carried,
                      absl::FunctionRef<void()> body);
  Expr NewSymbol(absl::string_view name, Expr extent);

  Kernel kernel_;
  Expr thread_;
  Expr block_;
  Block current_;
  absl::flat_hash_map<size_t, Id> available_;
  std::vector<size_t> available_order_;
  int64_t shared_in_use_ = 0;
  Expr scratch_in_use_;
  int symbols_ = 0;
};

}  // namespace cinn_like::kir
