#include "runtime/sim/decoding/kernel_decoder.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "hlir/status.h"
#include "runtime/sim/instructions/instruction_set.h"

namespace cinn_like::sim {
namespace {

constexpr int64_t kMaxLocalBytes = int64_t{512} * 1024;
// Each call is a copy of its callee, so a few functions that each call the next twice would
// otherwise fill the memory.
constexpr int64_t kMostInlinedParts = 1 << 20;
constexpr size_t kDeepestCall = 64;

// Its scopes, statements and operands.
int64_t PartsOf(const Function& function) {
  int64_t parts = std::ssize(function.scopes);
  for (const Statement& statement : function.statements) {
    ++parts;
    for (const Operand& operand : statement.operands) parts += 1 + std::ssize(operand.elements);
  }
  return parts;
}

using OpcodeIndex = std::map<absl::string_view, Opcode>;

OpcodeIndex* NewIndex(std::initializer_list<std::vector<Opcode>> families) {
  auto* index = new OpcodeIndex;
  for (const std::vector<Opcode>& family : families) {
    for (const Opcode& opcode : family) index->emplace(opcode.name, opcode);
  }
  return index;
}

void Dispatch(Instruction& instruction) {
  static const OpcodeIndex* const kFloat = NewIndex({FloatOpcodes()});
  static const OpcodeIndex* const kOther =
      NewIndex({IntegerOpcodes(), BitOpcodes(), ComparisonOpcodes(), ConversionOpcodes(),
                MemoryOpcodes(), ControlOpcodes(), WarpOpcodes(), CopyOpcodes(), MbarrierOpcodes(),
                MatrixOpcodes(), WarpgroupOpcodes()});
  const bool is_float = instruction.LastType().value_or(kB32).is_float();
  const OpcodeIndex& index = is_float && kFloat->contains(instruction.name()) ? *kFloat : *kOther;
  if (const auto opcode = index.find(instruction.name()); opcode != index.end()) {
    opcode->second.decode(instruction);
  } else {
    instruction.Fail("unknown instruction");
  }
}

// Decodes the entry point, and a fresh copy of the callee at each call.
class KernelDecoder {
 public:
  KernelDecoder(const Module& module, Kernel& kernel)
      : module_(module),
        kernel_(kernel),
        assembler_(kernel),
        layout_(assembler_, kernel),
        carry_(assembler_.Register(4)) {}

  absl::Status Decode() {
    Symbols symbols(module_, *kernel_.entry, assembler_, layout_);
    for (const Variable& parameter : kernel_.entry->parameters) {
      const int index = static_cast<int>(kernel_.parameters.size());
      symbols.BindParameter(parameter.name, {.kind = Symbol::kKernelParameter, .index = index});
      const int64_t offset = (kernel_.parameter_bytes + parameter.alignment - 1) /
                             parameter.alignment * parameter.alignment;
      kernel_.parameters.push_back({offset, parameter.bytes});
      kernel_.parameter_bytes = offset + parameter.bytes;
    }
    calls_.push_back({std::move(symbols)});
    while (!calls_.empty()) RETURN_IF_ERROR(DecodeNext());
    if (kernel_.local_bytes > kMaxLocalBytes) {
      return BadInput(kernel_.local_bytes, " bytes of local memory exceed ", kMaxLocalBytes);
    }
    layout_.Finish();
    assembler_.Finish();
    return absl::OkStatus();
  }

 private:
  struct Call {
    Symbols symbols;
    size_t next_statement = 0;
  };

  absl::Status DecodeNext() {
    Symbols& symbols = calls_.back().symbols;
    const size_t index = calls_.back().next_statement++;
    assembler_.Bind(symbols.LabelAt(index));
    if (index == symbols.function().statements.size()) {
      if (calls_.size() == 1) RETURN_IF_ERROR(DecodeStatement({.opcode = "exit"}, symbols));
      calls_.pop_back();
      return absl::OkStatus();
    }
    return DecodeStatement(symbols.function().statements[index], symbols);
  }

  absl::Status DecodeStatement(const Statement& statement, Symbols& symbols) {
    Instruction instruction(statement, symbols, assembler_, carry_);
    if (instruction.name() != "call") {
      Dispatch(instruction);
    } else if (statement.guard) {
      instruction.Fail("a guarded call is not supported");
    } else {
      EnterCall(instruction);
    }
    const std::optional<std::string> failure = instruction.Failure();
    if (!failure) return absl::OkStatus();
    return absl::UnimplementedError(
        absl::StrCat("PTX line ", statement.line, ": '", statement.opcode, "': ", *failure));
  }

  // call (results), function, (arguments); either list may be missing.
  void EnterCall(Instruction& instruction) {
    instruction.Take("uni");
    const int name = instruction.operand(0).kind == Operand::kList ? 1 : 0;
    const auto found = module_.functions.find(instruction.operand(name).name);
    if (found == module_.functions.end()) {
      instruction.Fail(absl::StrCat("no definition of ", instruction.operand(name).name));
      return;
    }
    const Function& callee = found->second;
    if (std::ranges::any_of(calls_,
                            [&](auto& call) { return &call.symbols.function() == &callee; })) {
      instruction.Fail("recursion is not supported");
      return;
    }
    inlined_parts_ += PartsOf(callee);
    if (calls_.size() > kDeepestCall || inlined_parts_ > kMostInlinedParts) {
      instruction.Fail(absl::StrCat("calls pass the limit of ", kDeepestCall, " levels, or of ",
                                    kMostInlinedParts, " instructions and operands"));
      return;
    }
    Symbols symbols(module_, callee, assembler_, layout_);
    const auto bind = [&](const std::vector<Variable>& formals, int operand) {
      const bool given = operand >= 0 && operand < instruction.operand_count();
      const std::vector<Operand> actuals =
          given ? instruction.Members(operand) : std::vector<Operand>();
      if (actuals.size() != formals.size()) instruction.Fail("wrong number of arguments");
      for (size_t i = 0; i < std::min(actuals.size(), formals.size()); ++i) {
        const auto actual = instruction.symbols().Find(instruction.scope(), actuals[i].name);
        if (actual && actual->kind == Symbol::kVariable) {
          symbols.BindParameter(formals[i].name, *actual);
        } else {
          instruction.Fail("arguments must be .param variables");
        }
      }
    };
    bind(callee.results, name - 1);
    bind(callee.parameters, name + 1);
    calls_.push_back({std::move(symbols)});
  }

  const Module& module_;
  Kernel& kernel_;
  Assembler assembler_;
  VariableLayout layout_;
  Value carry_;
  // The entry point and the calls being inlined. Pushing must not move the caller's symbols.
  std::deque<Call> calls_;
  int64_t inlined_parts_ = 0;
};

}  // namespace

absl::StatusOr<Kernel> DecodeKernel(const Module& module, absl::string_view name) {
  const auto entry = module.functions.find(name);
  if (entry == module.functions.end() || !entry->second.is_entry) {
    return BadInput("the PTX has no such entry point");
  }
  Kernel kernel{.entry = &entry->second};
  RETURN_IF_ERROR(KernelDecoder(module, kernel).Decode());
  return kernel;
}

}  // namespace cinn_like::sim
