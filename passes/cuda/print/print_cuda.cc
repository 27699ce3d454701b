#include "passes/cuda/print/print_cuda.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "passes/kernel/source_printer.h"

namespace cinn_like::cuda {
namespace {

using absl::StrCat;
using kir::Id;
using kir::Instruction;
using kir::Opcode;

absl::string_view OrderingPrimitives(const kir::Kernel& kernel) {
  bool needed = false;
  kir::ForEachInstruction(kernel, kernel.body, [&](Id id) {
    needed |=
        kernel[id].opcode == Opcode::kPlaceKeys || kernel[id].opcode == Opcode::kWeightedSelect;
  });
  if (!needed) return "";
  return
#include "passes/cuda/print/ordering.inc"
      ;
}

class Printer final : SourcePrinter {
 public:
  explicit Printer(const kir::Kernel& kernel) : SourcePrinter(kernel) {}

  std::string Print() && {
    out_ = StrCat(TensorCorePrimitives(kernel_), OrderingPrimitives(kernel_));
    PrintHead();
    PrintBlock(kernel_.body);
    return std::move(out_) + "}\n";
  }

 private:
  void PrintHead() {
    std::vector<std::string> parameters;
    // With __restrict__, loads take the read-only path and may move above any wait. NVRTC 13.0
    // extends that to a load that is only copied to such a pointer, or that a select chooses beside
    // a load from one. So no output has it, and no input if any of them may change.
    bool all_inputs_are_constant =
        std::ranges::none_of(kernel_.buffers, [](const kir::Buffer& buffer) {
          return buffer.in_place || buffer.space == kir::Buffer::kProduced;
        });
    kir::ForEachInstruction(kernel_, kernel_.body, [&](Id id) {
      all_inputs_are_constant &= kernel_[id].opcode != Opcode::kLoad ||
                                 kernel_.buffers[kernel_[id].buffer].space != kir::Buffer::kOutput;
    });
    for (size_t i = 0; i < kernel_.buffers.size(); ++i) {
      const kir::Buffer& buffer = kernel_.buffers[i];
      if (!buffer.is_parameter()) continue;
      const bool is_constant = buffer.space == kir::Buffer::kInput && all_inputs_are_constant;
      parameters.push_back(StrCat(buffer.is_read_only() ? "const " : "", TypeName(buffer.dtype),
                                  is_constant ? "* __restrict__ " : "* ", buffers_[i]));
    }
    if (kernel_.workspace_bytes != 0) parameters.emplace_back("char* workspace");
    if (kernel_.counters != 0) parameters.emplace_back("u32* counters");
    if (kernel_.reports_faults) parameters.emplace_back("u32* status");
    for (size_t i = 0; i < kernel_.tensor_maps.size(); ++i)
      parameters.push_back(StrCat("const __grid_constant__ TensorMap map", i));
    for (const kir::SizeParameter& size : kernel_.sizes) {
      parameters.push_back(StrCat("i64 given_", size.symbol.atom()->name));
      if (size.reciprocal != 0)
        parameters.push_back(StrCat("u64 inverse_", size.symbol.atom()->name));
    }
    absl::StrAppend(&out_, WrapComment(kernel_.comment),
                    "extern \"C\" __global__ void __launch_bounds__(", kernel_.threads,
                    kernel_.blocks_per_sm > 0 ? StrCat(", ", kernel_.blocks_per_sm) : "", ") ",
                    kernel_.name, "(\n    ", absl::StrJoin(parameters, ",\n    "), ") {\n");
    if (kernel_.reports_faults) Line("FaultReporter fault{status, 0};");
    if (kernel_.shared_bytes > 0)
      Line("extern __shared__ __align__(", kernel_.shared_alignment, ") char shared[];");
    for (const kir::SizeParameter& size : kernel_.sizes) {
      const std::string& name = size.symbol.atom()->name;
      Line("const ", index_type_, " ", name, " = given_", name, ";");
      if (size.reciprocal != 0)
        divisors_[size.symbol] = StrCat("Divisor{", name, ", inverse_", name, "}");
    }
    for (int i = 0; i < buffers_.size(); ++i) {
      const kir::Buffer& buffer = kernel_.buffers[i];
      if (!buffer.is_parameter())
        PrintPointer(i, buffer.space == kir::Buffer::kShared ? "shared" : "workspace");
    }
  }

  std::string ValueType(const Instruction& instruction) const override {
    const absl::string_view type = TypeName(instruction.dtype);
    if (instruction.opcode == Opcode::kDescriptor) return StrCat("Descriptor<", type, ">");
    return instruction.lanes == 1 ? std::string(type)
                                  : StrCat("Vector<", type, ", ", instruction.lanes, ">");
  }

  std::string Expression(const Instruction& instruction) override {
    const auto operand = [&](int i) -> const std::string& {
      return texts_[instruction.operands[i]];
    };
    switch (instruction.opcode) {
      case Opcode::kConstant:
      case Opcode::kAddress:
      case Opcode::kIndexValue:
      case Opcode::kNegative:
        return SourcePrinter::Expression(instruction);
      case Opcode::kScalar:
        return ScalarExpression(instruction);
      case Opcode::kLane:
        return StrCat("lane(", operand(0), ", ", instruction.immediate, ")");
      case Opcode::kPack:
        return StrCat("pack<", TypeName(instruction.dtype), ">(", Values(instruction.operands),
                      ")");
      case Opcode::kBiasedNibbles:
        return StrCat("biased_nibbles<", TypeName(instruction.dtype), ">(",
                      Values(instruction.operands), ")");
      case Opcode::kLoad: {
        const std::string load =
            instruction.lanes == 1 ? Element(instruction) : VectorLoad(instruction);
        if (instruction.mask == kir::kNone) return load;
        return StrCat(Operand(texts_[instruction.mask]), " ? ", load, " : ", ValueType(instruction),
                      "{}");
      }
      case Opcode::kPeerLoad:
        return StrCat("load_from_peer(&", Element(instruction), ", ", Index(instruction.second),
                      ")");
      case Opcode::kShuffle:
        return StrCat("shuffle_xor(", operand(0), ", ", instruction.immediate, ")");
      default:
        return Call(instruction);
    }
  }

  // In shared memory, loads that differ by constants share the register with their address.
  std::string VectorLoad(Instruction load) {
    if (kernel_.buffers[load.buffer].space != kir::Buffer::kShared)
      return StrCat("load<", load.lanes, ">(&", Element(load), ")");
    const int64_t offset = load.index.variable_part().range().min >= 0
                               ? std::max<int64_t>(load.index.constant_part(), 0)
                               : 0;
    load.index = load.index - offset;
    return StrCat("load_shared<", load.lanes, offset > 0 ? StrCat(", ", offset) : "", ">(&",
                  Element(load), ")");
  }

  // The rest are functions of the device headers, which have the opcodes' names.
  std::string Call(const Instruction& instruction) const {
    const Opcode opcode = instruction.opcode;
    constexpr std::array kTemplates = {
        Opcode::kZipPairs,     Opcode::kLoadMatrices,    Opcode::kMma,
        Opcode::kSetRegisters, Opcode::kAsyncCopy,       Opcode::kAwaitCopies,
        Opcode::kInitPhases,   Opcode::kArriveExpecting, Opcode::kWarpgroupMma,
        Opcode::kAwaitMmas,    Opcode::kAwaitStores,     Opcode::kCountDigits,
        Opcode::kPlaceKeys,    Opcode::kWeightedSelect};
    const bool has_map = opcode == Opcode::kTensorCopy || opcode == Opcode::kTensorStore;
    const bool is_template = std::ranges::find(kTemplates, opcode) != kTemplates.end();
    return StrCat(Name(opcode), is_template ? StrCat("<", instruction.immediate, ">(") : "(",
                  Values(instruction.operands),
                  has_map ? StrCat(", map", instruction.immediate) : "", ")");
  }

  // For the conversion to float32 of a nibble, or of that less 8 as a signed byte.
  std::optional<std::string> NibbleAsFloat(const Instruction& conversion) const {
    const auto is = [](const Instruction* x, ScalarOp op) {
      return x->opcode == Opcode::kScalar && x->map.op == op;
    };
    const Instruction* x = &kernel_[conversion.operands[0]];
    if (!is(&conversion, ScalarOp::kCast) || conversion.dtype != kF32 || !is(x, ScalarOp::kCast) ||
        !IsInteger(x->dtype))
      return std::nullopt;
    const bool is_signed = IsSigned(x->dtype);
    x = &kernel_[x->operands[0]];
    const bool is_less = is_signed && is(x, ScalarOp::kAdd) &&
                         kernel_[x->operands[1]].opcode == Opcode::kConstant &&
                         kernel_[x->operands[1]].constant == Scalar::FromInt(kI32, -8);
    if (is_less) x = &kernel_[x->operands[0]];
    if (!is(x, ScalarOp::kNibble)) return std::nullopt;
    return StrCat("nibble_as_float(", Values(x->operands), is_less ? ", -8)" : ", 0)");
  }

  std::string ScalarExpression(const Instruction& instruction) const {
    if (std::optional<std::string> fused = NibbleAsFloat(instruction)) return *fused;
    const ScalarOpInfo& info = Info(instruction.map.op);
    const DType from = kernel_[instruction.operands.back()].dtype;
    const absl::string_view spelling =
        instruction.map.approximate ? info.cuda.approximate : info.Spelling(from);
    std::vector<std::pair<std::string, std::string>> holes = {
        {"$T", std::string(TypeName(instruction.dtype))}};
    for (size_t i = 0; i < instruction.operands.size(); ++i) {
      const std::string& text = texts_[instruction.operands[i]];
      holes.emplace_back(StrCat("$", i), IsCall(spelling) ? text : Operand(text));
    }
    return absl::StrReplaceAll(spelling, holes);
  }

  void PrintStatement(Id id) override {
    const Instruction& instruction = kernel_[id];
    const std::string guard =
        instruction.mask == kir::kNone ? "" : StrCat("if (", texts_[instruction.mask], ") ");
    const auto define_symbol = [&](const std::string& value) {
      Line("const ", index_type_, " ", instruction.symbol.atom()->name, " = ", value, ";");
    };
    const auto on_counter = [&] {
      return StrCat(Name(instruction.opcode), "(&counters[", Index(instruction.index), "], ",
                    Index(instruction.second), ")");
    };
    switch (instruction.opcode) {
      case Opcode::kThreadIndex:
        return define_symbol("threadIdx.x");
      case Opcode::kBlockIndex:
        return define_symbol("blockIdx.x");
      case Opcode::kBind:
        return define_symbol(instruction.operands.empty() ? Index(instruction.index)
                                                          : Values(instruction.operands));
      case Opcode::kStore:
        if (instruction.lanes == 1)
          return Line(guard, Element(instruction), " = ", Values(instruction.operands), ";");
        return Line(guard, "store(&", Element(instruction), ", ", Values(instruction.operands),
                    ");");
      case Opcode::kFault:
        return Line(guard, "fault.number = ", instruction.immediate, ";");
      case Opcode::kPrefetch:
        return Line(guard, "prefetch(&", Element(instruction), ");");
      case Opcode::kBarrier:
        return Line("__syncthreads();");
      case Opcode::kGridBarrier:
        return Line(on_counter(), ";");
      case Opcode::kArriveLast:
      case Opcode::kWarpArriveLast:
        return Define(id, on_counter());
      case Opcode::kWeightedSelect:
      case Opcode::kPin:
      case Opcode::kWarpgroupMma:
        return Define(id, Call(instruction));
      case Opcode::kFor:
        // The schedule has done all the unrolling that it has registers for.
        return PrintLoop(instruction, "#pragma unroll 1");
      default:
        return Line(guard, Call(instruction), ";");
    }
  }
};

}  // namespace

std::string PrintCuda(const kir::Kernel& kernel) { return Printer(kernel).Print(); }

absl::string_view DevicePrelude() {
  return
#include "passes/cuda/print/device.inc"
      ;
}

}  // namespace cinn_like::cuda
