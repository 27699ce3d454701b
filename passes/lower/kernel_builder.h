// Appends instructions to a kernel. It reuses equal values that are in scope and folds what it can
// prove, so its callers emit the general case and get the special one.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "passes/lower/kernel_ir.h"

namespace cinn_like::kir {

class Builder {
 public:
  Builder(int64_t blocks, int threads);

  Expr thread() const { return thread_; }
  Expr block() const { return block_; }
  Kernel& kernel() { return kernel_; }
  DType TypeOf(Id id) const { return kernel_[id].dtype; }
  Kernel Finish() &&;

  int AddParameter(Buffer::Space space, DType dtype, int64_t elements);
  // In shared memory or the workspace.
  int Allocate(Buffer::Space space, DType dtype, int64_t elements);
  // Returns the number of the first.
  int64_t AllocateCounters(int64_t count);

  Id Constant(Scalar value);
  Id Constant(DType dtype, double value) { return Constant(Scalar::FromDouble(dtype, value)); }
  Id Apply(const op::Map& map, absl::Span<const Id> operands);
  Id Apply(ScalarOp op, absl::Span<const Id> operands) { return Apply(op::Map{op}, operands); }
  Id Convert(Id value, DType to);
  Id IndexValue(Expr index);

  // Masks. These take and give kNone for "always".
  Id Below(Expr index, Expr limit);
  Id Both(Id a, Id b);
  Id Select(Id mask, Id chosen, Id otherwise);
  bool IsNever(Id mask) const;

  Id Load(int buffer, Expr index, Id mask = kNone);
  void Store(int buffer, Expr index, Id value, Id mask = kNone);
  // For the opcodes that need no folding.
  Id Emit(Instruction instruction);

  // A symbol for an index or a value, which the caller knows to lie in [0, extent).
  Expr Bind(absl::string_view name, Expr index, int64_t extent);
  Expr BindValue(absl::string_view name, Id value, int64_t extent);

  struct Loop {
    absl::string_view name;
    Expr first;
    int64_t limit;
    int64_t step = 1;
  };
  // `body` reads and updates the values that `carried` points to, and so does the loop as a whole.
  void For(const Loop& loop, absl::Span<Id* const> carried, absl::FunctionRef<void(Expr)> body);
  // All threads of a block must agree on `condition`. The branches overlay their shared memory.
  void If(
      Id condition, absl::FunctionRef<void()> body, absl::FunctionRef<void()> otherwise = [] {});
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
  Expr NewSymbol(absl::string_view name, int64_t extent);

  Kernel kernel_;
  Expr thread_;
  Expr block_;
  Block current_;
  absl::flat_hash_map<size_t, Id> available_;
  std::vector<size_t> available_order_;
  int64_t shared_in_use_ = 0;
  int symbols_ = 0;
};

}  // namespace cinn_like::kir
