// What printing the kernel IR has in common for CUDA and for C++: names, literals, indices, loops
// and branches.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "passes/kernel/kernel_ir.h"

namespace cinn_like {

class SourcePrinter {
 public:
  static absl::string_view TypeName(DType type);
  virtual ~SourcePrinter() = default;

 protected:
  explicit SourcePrinter(const kir::Kernel& kernel);

  virtual std::string ValueType(const kir::Instruction& instruction) const = 0;
  // For an instruction without effects, and for one with. Constants, indices, their signs and
  // addresses have a spelling here.
  virtual std::string Expression(const kir::Instruction& instruction);
  virtual void PrintStatement(kir::Id id) = 0;
  // A value where one of this many lanes is needed.
  virtual std::string TextFor(kir::Id id, int /*lanes*/) const { return texts_[id]; }

  // A coefficient or a constant of an index. Divisors come to AtomExpression instead.
  virtual std::string Number(int64_t value) { return absl::StrCat(value); }
  // The order of an index's addends, and the text of one of its parts.
  virtual bool Precedes(Addend a, Addend b) const { return a.coefficient > b.coefficient; }
  virtual std::string AtomExpression(const Atom& atom);

  static std::string Literal(Scalar value);
  static bool IsCall(absl::string_view text);
  static std::string Operand(const std::string& text);
  static std::string WrapComment(absl::string_view comment);

  void PrintBlock(const kir::Block& block);
  void Define(kir::Id id, std::string text);
  void PrintLoop(const kir::Instruction& loop, absl::string_view pragma = "");
  void PrintPointer(int buffer, absl::string_view base);

  std::string Values(absl::Span<const kir::Id> ids) const;
  // These two may print lines that define parts of the index.
  std::string Element(const kir::Instruction& access);
  std::string Index(Expr expr);

  template <typename... Parts>
  void Line(const Parts&... parts) {
    absl::StrAppend(&out_, indent_, parts..., "\n");
  }

  template <typename Body>
  void Indented(const Body& body) {
    indent_ += "  ";
    body();
    indent_.resize(indent_.size() - 2);
  }

  // The parts of indices that `body` defines are unknown after it.
  template <typename Body>
  void Scoped(const Body& body) {
    const size_t known = atom_order_.size();
    body();
    for (; atom_order_.size() > known; atom_order_.pop_back()) atoms_.erase(atom_order_.back());
  }

  const kir::Kernel& kernel_;
  const absl::string_view index_type_;
  std::vector<std::string> buffers_;
  // By value: its name, or its whole expression.
  std::vector<std::string> texts_;
  // The text of each part of an index that has been defined, and of symbols that are not their
  // names.
  absl::flat_hash_map<const Atom*, std::string> atoms_;
  // The sizes that come with a reciprocal.
  absl::flat_hash_map<Expr, std::string> divisors_;
  int names_ = 0;
  std::string out_;

 private:
  void PrintBranch(const kir::Instruction& instruction);
  void CountUses(const kir::Block& block);
  void DeclareCarried(const kir::Instruction& owner);
  void PrintYields(const kir::Instruction& loop);
  std::string AtomName(const Atom* atom);

  std::vector<int> uses_;
  std::vector<const Atom*> atom_order_;
  std::string indent_ = "  ";
};

}  // namespace cinn_like
