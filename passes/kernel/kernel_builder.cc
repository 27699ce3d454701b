#include "passes/kernel/kernel_builder.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/hash/hash.h"
#include "hlir/expr_sizes.h"

namespace cinn_like::kir {
namespace {

// The units in which a GPU and a CPU move memory.
constexpr int kSector = 32;
constexpr int kCacheLine = 64;

}  // namespace

size_t Builder::Hash::operator()(const Instruction& i) const {
  const auto fields = std::tie(i.opcode, i.dtype, i.operands, i.mask, i.map.op, i.map.approximate,
                               i.constant, i.buffer, i.immediate, i.index);
  return absl::Hash<std::remove_const_t<decltype(fields)>>()(fields);
}

Builder::Builder(Expr blocks, int threads)
    : thread_(Expr::Index("thread", threads)), block_(Expr::Index("block", blocks)) {
  kernel_.blocks = blocks;
  kernel_.threads = threads;
  if (threads > 1) Append({.opcode = Opcode::kThreadIndex, .symbol = thread_});
  if (block_ != 0) Append({.opcode = Opcode::kBlockIndex, .symbol = block_});
}

Builder::Builder(int lanes) {
  kernel_.lanes = lanes;
  kernel_.lane = Expr::Index("lane", lanes);
}

Kernel Builder::Finish() && {
  kernel_.body = std::move(current_);
  return std::move(kernel_);
}

int Builder::AddParameter(Buffer::Space space, DType dtype) {
  kernel_.buffers.push_back({space, dtype});
  return static_cast<int>(kernel_.buffers.size()) - 1;
}

int Builder::ChooseParameter(int first, Expr distance) {
  const int buffer = AddParameter(Buffer::kInput, kernel_.buffers[first].dtype);
  kernel_.buffers[buffer].is_chosen = true;
  Append({.opcode = Opcode::kChooseBuffer, .buffer = buffer, .index = first + distance});
  return buffer;
}

int Builder::Allocate(Buffer::Space space, DType dtype, Expr elements, int alignment) {
  const Expr bytes = elements * SizeOf(dtype);
  if (space == Buffer::kShared) {
    const Expr offset = CeilDiv(shared_in_use_, alignment) * alignment;
    kernel_.buffers.push_back({space, dtype, offset});
    shared_in_use_ = (offset + CeilDiv(bytes, 16) * 16).value();
    kernel_.shared_bytes = std::max(kernel_.shared_bytes, shared_in_use_);
    kernel_.shared_alignment = std::max(kernel_.shared_alignment, alignment);
  } else if (space == Buffer::kScratch) {
    kernel_.buffers.push_back({space, dtype, scratch_in_use_});
    scratch_in_use_ = scratch_in_use_ + CeilDiv(bytes, kCacheLine) * kCacheLine;
  } else {
    const int unit = kernel_.lanes > 1 ? kCacheLine : kSector;
    kernel_.buffers.push_back({space, dtype, kernel_.workspace_bytes});
    kernel_.workspace_bytes = kernel_.workspace_bytes + CeilDiv(bytes, unit) * unit;
  }
  return static_cast<int>(kernel_.buffers.size()) - 1;
}

Expr Builder::AllocateCounters(Expr count) {
  return std::exchange(kernel_.counters, kernel_.counters + count);
}

Id Builder::Constant(Scalar value) {
  return Reuse({.opcode = Opcode::kConstant, .dtype = value.type(), .constant = value});
}

Id Builder::Zeros(DType dtype, int lanes) {
  return Reuse({.opcode = Opcode::kConstant,
                .dtype = dtype,
                .lanes = lanes,
                .constant = Scalar::FromInt(dtype, 0)});
}

Id Builder::Apply(const op::Map& map, absl::Span<const Id> operands) {
  if (map.op == ScalarOp::kCopy) return operands[0];
  const DType dtype =
      Info(map.op).rule == TypeRule::kPredicate ? kBool : map.to.value_or(TypeOf(operands.back()));
  return Reuse({.opcode = Opcode::kScalar,
                .dtype = dtype,
                .operands = {operands.begin(), operands.end()},
                .map = map});
}

Id Builder::Convert(Id value, DType to) {
  const Instruction& from = kernel_[value];
  if (from.dtype == to) return value;
  if (from.opcode == Opcode::kConstant) return Constant(from.constant.CastTo(to));
  const bool widened = from.opcode == Opcode::kScalar && from.map.to == kF32 && IsNarrowFloat(to);
  if (widened && TypeOf(from.operands[0]) == to) return from.operands[0];
  return Apply(op::Map{ScalarOp::kCast, to}, {value});
}

Id Builder::IndexValue(Expr index) {
  if (index.is_constant()) return Constant(Scalar::FromInt(kI64, index.value()));
  return Reuse({.opcode = Opcode::kIndexValue, .dtype = kI64, .index = index});
}

Id Builder::AddressBits(int buffer, Expr index) {
  return Reuse({.opcode = Opcode::kAddressBits, .dtype = kU64, .buffer = buffer, .index = index});
}

Id Builder::Address(int buffer, Expr index) {
  return Reuse({.opcode = Opcode::kAddress, .dtype = kU64, .buffer = buffer, .index = index});
}

Id Builder::Lane(Id vector, int lane) {
  const Instruction& from = kernel_[vector];
  if (from.lanes == 1) return vector;
  if (from.opcode == Opcode::kConstant) return Zeros(from.dtype, 1);
  if (from.opcode == Opcode::kPack && TypeOf(from.operands[lane]) == from.dtype)
    return from.operands[lane];
  return Reuse(
      {.opcode = Opcode::kLane, .dtype = from.dtype, .operands = {vector}, .immediate = lane});
}

Id Builder::Pack(DType dtype, absl::Span<const Id> lanes) {
  if (lanes.size() == 1) return lanes[0];
  return Reuse({.opcode = Opcode::kPack,
                .dtype = dtype,
                .lanes = static_cast<int>(lanes.size()),
                .operands = {lanes.begin(), lanes.end()}});
}

Id Builder::Shuffle(Id value, int64_t distance) {
  return Emit({.opcode = Opcode::kShuffle,
               .dtype = TypeOf(value),
               .operands = {value},
               .immediate = distance});
}

Id Builder::Below(Expr index, Expr limit) {
  Expr excess = index - limit;
  if (excess.range().max < 0 || (HasOpenSize(excess) && ProvablyLess(excess, 0))) return kNone;
  if (excess.range().min >= 0) return Constant(kBool, 0);
  // g*x + c < 0 is x + c/g < 0, which gives the lanes of a vector one mask where they agree.
  excess = excess / excess.variable_part().divisor();
  return Reuse({.opcode = Opcode::kNegative, .index = excess});
}

Id Builder::Both(Id a, Id b) {
  if (a == kNone || a == b || IsNever(b)) return b;
  if (b == kNone || IsNever(a)) return a;
  return Apply(ScalarOp::kAnd, {a, b});
}

Id Builder::Select(Id mask, Id chosen, Id otherwise) {
  if (mask == kNone || chosen == otherwise) return chosen;
  if (kernel_[mask].opcode == Opcode::kConstant) return IsNever(mask) ? otherwise : chosen;
  return Apply(ScalarOp::kSelect, {mask, chosen, otherwise});
}

bool Builder::IsNever(Id mask) const {
  return mask != kNone && kernel_[mask].opcode == Opcode::kConstant &&
         kernel_[mask].constant.bits() == 0;
}

Id Builder::Load(int buffer, Expr index, Id mask) {
  const Buffer& from = kernel_.buffers[buffer];
  if (IsNever(mask)) return Constant(from.dtype, 0);
  const Instruction load{
      .opcode = Opcode::kLoad, .dtype = from.dtype, .mask = mask, .buffer = buffer, .index = index};
  return from.is_read_only() ? Reuse(load) : Append(load);
}

Id Builder::LoadSettled(int buffer, Expr index, int lanes) {
  return Reuse({.opcode = Opcode::kLoad,
                .dtype = kernel_.buffers[buffer].dtype,
                .lanes = lanes,
                .buffer = buffer,
                .index = index});
}

void Builder::Store(int buffer, Expr index, Id value, Id mask) {
  if (IsNever(mask)) return;
  const DType dtype = kernel_.buffers[buffer].dtype;
  Append({.opcode = Opcode::kStore,
          .dtype = dtype,
          .operands = {Convert(value, dtype)},
          .mask = mask,
          .buffer = buffer,
          .index = index});
}

Id Builder::Emit(Instruction instruction) {
  const bool is_fault = instruction.opcode == Opcode::kFault;
  kernel_.reports_faults |= is_fault;
  return is_fault ? Reuse(std::move(instruction)) : Append(std::move(instruction));
}

void Builder::Do(Opcode opcode, absl::InlinedVector<Id, 3> operands, int64_t immediate, Id mask) {
  if (!IsNever(mask))
    Append(
        {.opcode = opcode, .operands = std::move(operands), .mask = mask, .immediate = immediate});
}

Expr Builder::Bind(absl::string_view name, Expr index, Expr extent) {
  const Expr symbol = NewSymbol(name, extent);
  if (symbol != 0) Append({.opcode = Opcode::kBind, .index = index, .symbol = symbol});
  return symbol;
}

Expr Builder::BindValue(absl::string_view name, Id value, Expr extent) {
  if (extent.range().max <= 1) return 0;
  const Id bind = Reuse({.opcode = Opcode::kBind,
                         .operands = {value},
                         .second = extent,
                         .symbol = NewSymbol(name, extent)});
  return kernel_[bind].symbol;
}

void Builder::For(const Loop& loop, absl::Span<Id* const> carried,
                  absl::FunctionRef<void(Expr)> body) {
  if (!loop.step.is_constant()) {
    const Expr turns = CeilDiv(Max(loop.limit - loop.first, 0), loop.step);
    return For({"turn", 0, turns}, carried, [&](Expr turn) {
      body(Bind(loop.name, loop.first + turn * loop.step, loop.limit));
    });
  }
  // A symbol with one value would be a constant, which cannot count.
  const Expr counter = NewSymbol(loop.name, loop.limit.range().max < 2 ? 2 : loop.limit);
  AppendCarrying({.opcode = Opcode::kFor,
                  .immediate = loop.step.value(),
                  .index = loop.first,
                  .second = loop.limit,
                  .symbol = counter},
                 carried, [&] { body(counter); });
}

void Builder::Parallel(absl::string_view name, Expr count, absl::FunctionRef<void(Expr)> body) {
  const Expr counter = NewSymbol(name, count.range().max < 2 ? 2 : count);
  AppendCarrying({.opcode = Opcode::kParallel, .second = count, .symbol = counter}, {},
                 [&] { body(count.range().max < 2 ? 0 : counter); });
  kernel_.scratch_bytes = Max(kernel_.scratch_bytes, std::exchange(scratch_in_use_, 0));
}

void Builder::If(Id condition, absl::Span<Id* const> carried, absl::FunctionRef<void()> body) {
  if (condition == kNone) return body();
  if (!IsNever(condition))
    AppendCarrying({.opcode = Opcode::kIf, .operands = {condition}}, carried, body);
}

void Builder::AppendCarrying(Instruction instruction, absl::Span<Id* const> carried,
                             absl::FunctionRef<void()> body) {
  for (Id* value : carried) {
    instruction.operands.push_back(*value);
    const Instruction slot{Opcode::kCarried, TypeOf(*value), kernel_[*value].lanes};
    *value = static_cast<Id>(kernel_.instructions.size());
    kernel_.instructions.push_back(slot);
    instruction.carried.push_back(*value);
  }
  instruction.body = Nested(body);
  for (size_t i = 0; i < carried.size(); ++i) {
    instruction.yields.push_back(std::exchange(*carried[i], instruction.carried[i]));
  }
  Append(std::move(instruction));
}

void Builder::If(Id condition, absl::FunctionRef<void()> body,
                 absl::FunctionRef<void()> otherwise) {
  if (condition == kNone) return body();
  if (IsNever(condition)) return otherwise();
  Instruction instruction{.opcode = Opcode::kIf, .operands = {condition}};
  const int64_t before = shared_in_use_;
  instruction.body = Nested(body);
  const int64_t first = std::exchange(shared_in_use_, before);
  instruction.otherwise = Nested(otherwise);
  shared_in_use_ = std::max(shared_in_use_, first);
  Append(std::move(instruction));
}

void Builder::Forgetting(absl::FunctionRef<void()> body) {
  const size_t known = available_order_.size();
  body();
  for (; available_order_.size() > known; available_order_.pop_back())
    available_.erase(available_order_.back());
}

Id Builder::Append(Instruction instruction) {
  current_.push_back(kernel_.Add(std::move(instruction)));
  return current_.back();
}

Id Builder::Reuse(Instruction instruction) {
  // A collision moves on to the next key.
  size_t key = Hash()(instruction);
  for (auto found = available_.find(key); found != available_.end();
       found = available_.find(++key)) {
    // Each binding proposes a new symbol, which is no difference.
    const Expr proposed = std::exchange(instruction.symbol, kernel_[found->second].symbol);
    if (kernel_[found->second] == instruction) return found->second;
    instruction.symbol = proposed;
  }
  available_order_.push_back(key);
  return available_[key] = Append(std::move(instruction));
}

Block Builder::Nested(absl::FunctionRef<void()> body) {
  Block outer = std::exchange(current_, {});
  Forgetting(body);
  return std::exchange(current_, std::move(outer));
}

Expr Builder::NewSymbol(absl::string_view name, Expr extent) {
  return Expr::Index(absl::StrCat(name, symbols_++), extent);
}

}  // namespace cinn_like::kir
