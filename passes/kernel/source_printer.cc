#include "passes/kernel/source_printer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace cinn_like {
namespace {

using absl::StrCat;
using kir::Id;
using kir::Instruction;
using kir::Opcode;

// A value with one use is written in that use's place while its text is no longer than this.
constexpr size_t kLongestInlined = 60;
constexpr size_t kLineWidth = 100;

}  // namespace

SourcePrinter::SourcePrinter(const kir::Kernel& kernel)
    : kernel_(kernel),
      index_type_(TypeName(kernel.index_type)),
      texts_(kernel.instructions.size()),
      uses_(kernel.instructions.size()) {
  constexpr std::array kPrefixes = {"in", "in", "out", "partial", "shared", "kept"};
  absl::flat_hash_map<absl::string_view, int> counts;
  for (const kir::Buffer& buffer : kernel.buffers)
    buffers_.push_back(StrCat(kPrefixes[buffer.space], counts[kPrefixes[buffer.space]]++));
  CountUses(kernel.body);
}

absl::string_view SourcePrinter::TypeName(DType type) {
  // Kernels only move a storage type.
  if (IsStorageType(type)) return "u8";
  constexpr std::array kNames = {"bool", "i8",  "i16", "i32",  "i64", "u8", "u16",
                                 "u32",  "u64", "f16", "bf16", "f32", "f64"};
  return kNames[type];
}

// Exact: a hexadecimal float has all the bits of a finite value.
std::string SourcePrinter::Literal(Scalar value) {
  const DType type = value.type();
  if (type == kBool) return value.bits() != 0 ? "true" : "false";
  if (IsStorageType(type)) return StrCat("u8(", value.bits(), "u)");
  if (IsSigned(type) && value.ToInt() != Range().min)
    return StrCat(TypeName(type), "(", value.ToInt(), ")");
  if (IsUnsigned(type)) return StrCat(TypeName(type), "(", value.bits(), "u)");
  const double number = value.ToDouble();
  if (!IsFloat(type) || IsNarrowFloat(type) || !std::isfinite(number)) {
    return StrCat("from_bits<", TypeName(type), ">(0x", absl::Hex(value.bits()), ")");
  }
  const bool short_decimal = std::abs(number) < 1e6 && number * 8 == std::trunc(number * 8);
  std::string text =
      short_decimal ? absl::StrFormat("%.3f", number) : absl::StrFormat("%a", number);
  if (short_decimal) text.erase(std::max(text.find_last_not_of('0'), text.find('.') + 1) + 1);
  return type == kF32 ? text + "f" : text;
}

// Whether the text needs no parentheses as an operand, and whether a spelling's operands need none.
bool SourcePrinter::IsCall(absl::string_view text) {
  if (!absl::ascii_isalnum(text.front())) return false;
  int depth = 0;
  for (char c : text) {
    depth += c == '(' ? 1 : c == ')' ? -1 : 0;
    if (depth == 0 && c == ' ') return false;
  }
  return true;
}

std::string SourcePrinter::Operand(const std::string& text) {
  return IsCall(text) ? text : StrCat("(", text, ")");
}

std::string SourcePrinter::WrapComment(absl::string_view comment) {
  std::string text;
  for (absl::string_view paragraph : absl::StrSplit(comment, '\n', absl::SkipEmpty())) {
    std::string line = "//";
    for (absl::string_view word : absl::StrSplit(paragraph, ' ')) {
      if (line.size() + word.size() >= kLineWidth)
        absl::StrAppend(&text, std::exchange(line, "//  "), "\n");
      absl::StrAppend(&line, " ", word);
    }
    absl::StrAppend(&text, line, "\n");
  }
  return text;
}

// A use in another block, or as a loop's next value, counts twice: moving the value there would
// move it past a loop's updates.
void SourcePrinter::CountUses(const kir::Block& block) {
  absl::flat_hash_map<Id, bool> local;
  for (Id id : block) {
    const Instruction& instruction = kernel_[id];
    const bool carries = !instruction.carried.empty();
    kir::ForEachUse(instruction,
                    [&](Id used) { uses_[used] += local.contains(used) && !carries ? 1 : 2; });
    CountUses(instruction.body);
    CountUses(instruction.otherwise);
    local[id] = true;
  }
}

void SourcePrinter::PrintBlock(const kir::Block& block) {
  Scoped([&] {
    for (Id id : block) {
      if (kernel_[id].opcode == Opcode::kIf) {
        PrintBranch(kernel_[id]);
      } else if (kir::HasEffect(kernel_[id].opcode)) {
        PrintStatement(id);
      } else {
        Define(id, Expression(kernel_[id]));
      }
    }
  });
}

std::string SourcePrinter::Expression(const Instruction& instruction) {
  const Expr index = instruction.index;
  if (instruction.opcode == Opcode::kIndexValue) return StrCat("i64(", Index(index), ")");
  if (instruction.opcode == Opcode::kAddress) return StrCat("&", Element(instruction));
  if (instruction.opcode == Opcode::kNegative) {
    const std::string left = Index(index.variable_part());
    return StrCat(left, " < ", Number(-index.constant_part()));
  }
  return instruction.lanes == 1 ? Literal(instruction.constant) : ValueType(instruction) + "{}";
}

void SourcePrinter::PrintPointer(int buffer, absl::string_view base) {
  const absl::string_view type = TypeName(kernel_.buffers[buffer].dtype);
  const std::string offset = Index(kernel_.buffers[buffer].offset);
  Line(type, "* const ", buffers_[buffer], " = (", type, "*)(", base, " + ", offset, ");");
}

void SourcePrinter::Define(Id id, std::string text) {
  const Instruction& instruction = kernel_[id];
  const bool movable = instruction.opcode <= Opcode::kPack && uses_[id] == 1 &&
                       (text.size() <= kLongestInlined || instruction.opcode == Opcode::kPack);
  if (instruction.opcode == Opcode::kConstant || instruction.opcode == Opcode::kAddress ||
      movable) {
    texts_[id] = std::move(text);
    return;
  }
  texts_[id] = StrCat("v", names_++);
  Line("const ", ValueType(instruction), " ", texts_[id], " = ", text, ";");
}

void SourcePrinter::DeclareCarried(const Instruction& owner) {
  const size_t first = owner.operands.size() - owner.carried.size();
  for (size_t i = 0; i < owner.carried.size(); ++i) {
    texts_[owner.carried[i]] = StrCat("acc", names_++);
    Line(ValueType(kernel_[owner.carried[i]]), " ", texts_[owner.carried[i]], " = ",
         TextFor(owner.operands[first + i], kernel_[owner.carried[i]].lanes), ";");
  }
}

void SourcePrinter::PrintLoop(const Instruction& loop, absl::string_view pragma) {
  DeclareCarried(loop);
  const std::string& counter = loop.symbol.atom()->name;
  const std::string first = Index(loop.index);
  const std::string limit = Index(loop.second);
  if (!pragma.empty()) Line(pragma);
  Line("for (", index_type_, " ", counter, " = ", first, "; ", counter, " < ", limit, "; ", counter,
       " += ", loop.immediate, ") {");
  Indented([&] {
    PrintBlock(loop.body);
    PrintYields(loop);
  });
  Line("}");
}

void SourcePrinter::PrintBranch(const Instruction& instruction) {
  DeclareCarried(instruction);
  Line("if (", texts_[instruction.operands[0]], ") {");
  Indented([&] {
    PrintBlock(instruction.body);
    PrintYields(instruction);
  });
  if (!instruction.otherwise.empty()) Line("} else {");
  Indented([&] { PrintBlock(instruction.otherwise); });
  Line("}");
}

// The updates are simultaneous, so a carried value that another takes is copied first.
void SourcePrinter::PrintYields(const Instruction& loop) {
  std::vector<std::string> updates;
  for (size_t i = 0; i < loop.carried.size(); ++i) {
    if (loop.yields[i] == loop.carried[i]) continue;
    std::string next = TextFor(loop.yields[i], kernel_[loop.carried[i]].lanes);
    if (kernel_[loop.yields[i]].opcode == Opcode::kCarried) {
      Line("const ", ValueType(kernel_[loop.carried[i]]), " v", names_, " = ", next, ";");
      next = StrCat("v", names_++);
    }
    updates.push_back(StrCat(texts_[loop.carried[i]], " = ", next, ";"));
  }
  for (const std::string& update : updates) Line(update);
}

std::string SourcePrinter::Values(absl::Span<const Id> ids) const {
  return absl::StrJoin(ids, ", ", [&](std::string* out, Id id) { *out += texts_[id]; });
}

std::string SourcePrinter::Element(const Instruction& access) {
  return StrCat(buffers_[access.buffer], "[", Index(access.index), "]");
}

std::string SourcePrinter::Index(Expr expr) {
  if (!expr.valid() || !kernel_.indices_fit)
    Line("#error An index is too large or too intricate to compute");
  std::vector<Addend> addends(expr.addends().begin(), expr.addends().end());
  std::ranges::stable_sort(addends, [&](Addend a, Addend b) { return Precedes(a, b); });
  std::string text;
  const auto append = [&](int64_t number, const std::string& factor) {
    absl::StrAppend(&text, text.empty() ? (number < 0 ? "-" : "") : (number < 0 ? " - " : " + "),
                    factor);
    if (factor.empty() || std::abs(number) != 1)
      absl::StrAppend(&text, factor.empty() ? "" : " * ", Number(std::abs(number)));
  };
  for (const auto& [coefficient, atom] : addends) append(coefficient, AtomName(atom));
  if (text.empty() || expr.constant_part() != 0) append(expr.constant_part(), "");
  return text;
}

// Each atom is computed once, where it is first needed, so that nested ones stay linear in size.
std::string SourcePrinter::AtomName(const Atom* atom) {
  if (const auto found = atoms_.find(atom); found != atoms_.end()) return found->second;
  if (atom->kind == Atom::kSymbol) return atom->name;
  const std::string value = AtomExpression(*atom);
  atom_order_.push_back(atom);
  const std::string& name = atoms_[atom] = StrCat("n", names_++);
  Line("const ", index_type_, " ", name, " = ", value, ";");
  return name;
}

std::string SourcePrinter::AtomExpression(const Atom& atom) {
  const std::string a = Index(atom.a);
  const bool by_constant =
      (atom.kind == Atom::kDiv || atom.kind == Atom::kMod) && atom.b.is_constant();
  const std::string b = by_constant ? StrCat(atom.b.value()) : Index(atom.b);
  if (atom.kind == Atom::kProduct) return StrCat(a, " * ", b);
  if (atom.kind == Atom::kXor) return StrCat(Operand(a), " ^ ", Operand(b));
  if (atom.kind == Atom::kMin || atom.kind == Atom::kMax) {
    return StrCat(atom.kind == Atom::kMin ? "minimum<" : "maximum<", index_type_, ">(", a, ", ", b,
                  ")");
  }
  const bool divides = atom.kind == Atom::kDiv;
  if (const uint64_t radix = atom.b.constant_part();
      atom.b.is_constant() && std::has_single_bit(radix)) {
    return divides ? StrCat(Operand(a), " >> ", std::countr_zero(radix))
                   : StrCat(Operand(a), " & ", radix - 1);
  }
  return StrCat(atom.a.range().min < 0 ? "floor_" : "", divides ? "quotient(" : "residue(", a, ", ",
                divisors_.contains(atom.b) ? divisors_[atom.b] : b, ")");
}

}  // namespace cinn_like
