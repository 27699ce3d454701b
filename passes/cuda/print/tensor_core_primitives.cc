#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "passes/cuda/print/print_cuda.h"

namespace cinn_like::cuda {
namespace {

using kir::Opcode;

constexpr absl::string_view kHeader =
#include "passes/cuda/print/tensor_cores.inc"
    ;

constexpr absl::string_view kWarpgroupMma = R"(
template <int kForm>
DEVICE Vector<$9, $0> warpgroup_mma(const Vector<$9, $0>& c, $1 a, Descriptor<$2> b, char (*)[kForm / 8 == SIGNED] = 0) {
  Vector<$9, $0> d;
  if constexpr ((kForm & 4) == 0) d = c;
  asm volatile(
      "{\n.reg .pred adds;\nsetp.ne.u32 adds, %$3, 0;\n"
      "wgmma.mma_async.sync.aligned.$4 {"$5
      "}, $6;\n}"
      :$7
      : "n"((kForm & 4) == 0 ? 1 : 0), "n"(kForm & 1), "n"(kForm >> 1 & 1), "l"(b.bits), $8
      : "memory");
  return d;
}
)";

std::string WarpgroupMma(int lanes, DType dtype, bool left_in_registers, bool is_signed) {
  std::string registers;
  std::string outputs;
  for (int i = 0; i < lanes; ++i) {
    const bool last = i + 1 == lanes;
    absl::StrAppend(&registers, i % 8 == 0 ? "\n      \"" : "", "%", i, last ? "" : ", ",
                    i % 8 == 7 || last ? "\"" : "");
    absl::StrAppend(&outputs, i % 4 == 0 && i > 0 ? "\n        " : " ", "\"+r\"(d.word[", i, "])",
                    last ? "" : ",");
  }
  const bool of_bytes = dtype == kI32;
  const absl::string_view type = of_bytes ? "i32" : dtype == kF16 ? "f16" : "bf16";
  const std::string form = absl::StrCat("m64n", 2 * lanes,
                                        of_bytes ? (is_signed ? "k32.s32.s8.s8" : "k32.s32.u8.s8")
                                                 : absl::StrCat("k16.f32.", type, ".", type));
  const std::string rest =
      of_bytes ? absl::Substitute("%$0, %$1, adds", lanes + 4, lanes + 3)
      : left_in_registers
          ? absl::Substitute("{%$0, %$1, %$2, %$3}, %$4, adds, 1, 1, %$5", lanes + 4, lanes + 5,
                             lanes + 6, lanes + 7, lanes + 3, lanes + 2)
          : absl::Substitute("%$0, %$1, adds, 1, 1, %$2, %$3", lanes + 4, lanes + 3, lanes + 1,
                             lanes + 2);
  // A launch may multiply both signed and unsigned bytes, with a function for each.
  return absl::Substitute(
      absl::StrReplaceAll(kWarpgroupMma, {{"SIGNED", is_signed ? "1" : "0"}}), lanes,
      left_in_registers ? absl::StrCat("Vector<", type, ", 8>")
                        : absl::StrCat("Descriptor<", type, ">"),
      type, lanes, form, registers, rest, outputs,
      left_in_registers ? R"("r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]))"
                        : R"("l"(a.bits))",
      of_bytes ? "i32" : "f32");
}

}  // namespace

std::string TensorCorePrimitives(const kir::Kernel& kernel) {
  bool needed = false;
  std::set<std::tuple<int, DType, bool, bool>> shapes;
  kir::ForEachInstruction(kernel, kernel.body, [&](kir::Id id) {
    const kir::Instruction& instruction = kernel[id];
    // Every pipeline has one of these.
    needed |=
        instruction.opcode == Opcode::kWarpBarrier || instruction.opcode == Opcode::kCommitCopies;
    if (instruction.opcode != Opcode::kWarpgroupMma) return;
    const kir::Instruction& left = kernel[instruction.operands[1]];
    shapes.emplace(instruction.lanes, left.dtype, left.opcode != Opcode::kDescriptor,
                   (instruction.immediate & kir::kSignedLeft) != 0);
  });
  if (!needed) return "";
  std::string text(kHeader);
  for (const auto& [lanes, dtype, in_registers, is_signed] : shapes)
    text += WarpgroupMma(lanes, dtype, in_registers, is_signed);
  return text + "\n";
}

}  // namespace cinn_like::cuda
