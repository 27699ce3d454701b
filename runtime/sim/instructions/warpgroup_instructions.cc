// wgmma and setmaxnreg, which four warps execute together.
#include <bit>

#include "absl/strings/str_cat.h"
#include "runtime/sim/instructions/instruction_set.h"
#include "runtime/sim/instructions/wgmma.h"
#include "runtime/sim/machine/block.h"

namespace cinn_like::sim {
namespace {

constexpr uint32_t kMaxColumns = 256;

uint16_t TakeColumns(Instruction& in, int depth) {
  for (uint16_t columns = kFragmentRows; columns <= kMaxColumns; columns += kFragmentRows) {
    if (in.Take(absl::StrCat("m64n", columns, "k", depth))) return columns;
  }
  in.Fail("unsupported shape");
  return kFragmentRows;
}

bool IsTransposed(Instruction& in, int index) {
  const int64_t flag = in.Literal(index);
  if (flag != 0 && flag != 1) in.Fail("a transpose must be 0 or 1");
  return flag == 1;
}

// d, a, b, scale-d, scale-a, scale-b, [transpose-a,] transpose-b
void MultiplyAsync(Instruction& in) {
  const auto [element, right] = TakeProductTypes(in);
  if (element == Element::kTensorFloat) in.FailOnType();
  WgmmaForm form{.element = element,
                 .right = right,
                 .a_in_registers = in.operand(1).kind == Operand::kList,
                 .columns = TakeColumns(in, IsByte(element) ? 32 : 16)};
  // Integers cannot be negated, nor bytes transposed.
  if (!IsWhole(element) && (in.Literal(4) != 1 || in.Literal(5) != 1))
    in.Fail("negated operands are not supported");
  if (!IsByte(element)) {
    form.a_transposed = !form.a_in_registers && IsTransposed(in, 6);
    form.b_transposed = IsTransposed(in, form.a_in_registers ? 6 : 7);
  }

  const Value b = in.Read(2, kB64);
  std::vector<Slot> inputs = {in.Read(3, kPred).low, b.low, b.high};
  if (form.a_in_registers) {
    for (const Slot word : in.ReadWords(1, 4)) {
      inputs.push_back(word);
      in.assembler().Pin(word);
    }
  } else {
    const Value a = in.Read(1, kB64);
    inputs.insert(inputs.end(), {a.low, a.high});
  }
  const std::vector<Slot> sums = in.WrittenWords(0, static_cast<int>(form.columns / 2));
  inputs.insert(inputs.end(), sums.begin(), sums.end());
  Op& op = in.assembler().Effect(RunWgmma, inputs, sums);
  op.immediate = std::bit_cast<int64_t>(form);
  op.overlaps_wgmma = true;
}

void Wgmma(Instruction& in) {
  enum Kind : uint8_t { kMultiply, kFence, kCommit, kWait };
  const int kind = in.Require({"mma_async", "fence", "commit_group", "wait_group"});
  in.Require({"sync"});
  in.Require({"aligned"});
  if (kind == kMultiply) return MultiplyAsync(in);
  if (kind == kWait) {
    in.assembler().Effect(RunWgmmaWait).immediate = in.Literal(0);
  } else {
    in.assembler().Effect(kind == kFence ? RunWgmmaFence : RunWgmmaCommit);
  }
}

template <bool kIncrease>
void RunSetRegisters(const Op& op, Warp& warp, LaneMask lanes) {
  Warpgroups& warpgroups = warp.block().warpgroups();
  if (warpgroups.Meet(op, warp, lanes))
    warpgroups.SetRegisters(op, warp, static_cast<int>(op.immediate), kIncrease);
}

void SetRegisters(Instruction& in) {
  for (const char* modifier : {"sync", "aligned", "u32"}) in.Require({modifier});
  const bool increase = in.Require({"dec", "inc"}) == 1;
  const int64_t count = in.Literal(0);
  if (count < 24 || count > 256 || count % 8 != 0)
    in.Fail("the count must be a multiple of 8 from 24 to 256");
  in.assembler().Effect(increase ? RunSetRegisters<true> : RunSetRegisters<false>).immediate =
      count;
}

}  // namespace

std::vector<Opcode> WarpgroupOpcodes() { return {{"wgmma", Wgmma}, {"setmaxnreg", SetRegisters}}; }

}  // namespace cinn_like::sim
