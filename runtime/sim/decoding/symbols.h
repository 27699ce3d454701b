// Gives each name in a function its meaning: register words, an address or a label.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/sim/decoding/assembler.h"
#include "runtime/sim/decoding/ptx_syntax.h"

namespace cinn_like::sim {

struct Symbol {
  enum Kind : uint8_t { kRegister, kVariable, kKernelParameter };

  Kind kind = kRegister;
  // A register's words, or a variable's address within its space.
  Value value;
  // A register's size.
  int bytes = 0;
  // A kernel parameter's position.
  int index = 0;
};

// Lays out the variables that a kernel uses, in the order in which it first names them.
class VariableLayout {
 public:
  VariableLayout(Assembler& assembler, Kernel& kernel)
      : assembler_(assembler), kernel_(kernel), dynamic_shared_(assembler.Placeholder()) {}

  // Each call gives a local variable or a call's parameter a new place.
  Value AddressOf(const Variable& variable);
  // Places dynamic shared memory after the static.
  void Finish();

 private:
  Assembler& assembler_;
  Kernel& kernel_;
  std::map<const Variable*, Value> placed_;
  Value dynamic_shared_;
  int64_t dynamic_alignment_ = 1;
};

// The names of the entry point, or of one inlined copy of a function.
class Symbols {
 public:
  Symbols(const Module& module, const Function& function, Assembler& assembler,
          VariableLayout& layout);

  const Function& function() const { return function_; }
  void BindParameter(const std::string& name, const Symbol& symbol) { parameters_[name] = symbol; }

  std::optional<Symbol> Find(int scope, const std::string& name);
  std::optional<int> FindLabel(int scope, const std::string& name) const;
  const std::vector<Operand>* FindBranchTable(int scope, const std::string& name) const;

  // Whether more than one operand of the function has this name.
  bool IsMentionedTwice(const std::string& name);

  // The label of a statement; one past the last names the function's end.
  int LabelAt(size_t statement) const { return labels_[statement]; }

 private:
  std::optional<Symbol> Declare(const Scope& scope, const std::string& name);

  const Module& module_;
  const Function& function_;
  Assembler& assembler_;
  VariableLayout& layout_;
  std::map<std::string, Symbol> parameters_;
  // By scope.
  std::vector<std::unordered_map<std::string, Symbol>> declared_;
  std::vector<int> labels_;
  // Counted when first needed.
  std::unordered_map<std::string, int> mentions_;
};

}  // namespace cinn_like::sim
