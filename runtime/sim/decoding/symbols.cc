#include "runtime/sim/decoding/symbols.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "runtime/sim/memory/address.h"

namespace cinn_like::sim {
namespace {

// Takes `bytes` from the end of a space of which `used` are taken, and returns their offset.
int64_t Reserve(int64_t& used, int64_t bytes, int64_t alignment) {
  const int64_t offset = (used + alignment - 1) / alignment * alignment;
  used = offset + bytes;
  return offset;
}

// Finds "%r12" by itself or in a family such as "%r<20>".
std::optional<Type> RegisterType(const Scope& scope, const std::string& name) {
  const auto single = scope.registers.find(name);
  if (single != scope.registers.end() && single->second.count == 0) return single->second.type;
  const size_t digits = name.find_last_not_of("0123456789") + 1;
  const auto family = scope.registers.find(name.substr(0, digits));
  int64_t number = 0;
  if (family == scope.registers.end() || !absl::SimpleAtoi(name.substr(digits), &number) ||
      number >= family->second.count) {
    return std::nullopt;
  }
  return family->second.type;
}

}  // namespace

bool Symbols::IsMentionedTwice(const std::string& name) {
  if (mentions_.empty()) {
    for (const Statement& statement : function_.statements) {
      for (const Operand& operand : statement.operands) {
        ++mentions_[operand.name];
        for (const Operand& element : operand.elements) ++mentions_[element.name];
      }
    }
  }
  return mentions_[name] > 1;
}

Value VariableLayout::AddressOf(const Variable& variable) {
  if (variable.space == Space::kLocal || variable.space == Space::kParam) {
    return assembler_.Constant(Reserve(kernel_.local_bytes, variable.bytes, variable.alignment));
  }
  if (variable.space == Space::kShared && variable.bytes == 0) {
    dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
    return dynamic_shared_;
  }
  const auto [entry, added] = placed_.try_emplace(&variable);
  if (added && variable.space == Space::kShared) {
    entry->second = assembler_.Constant(
        Reserve(kernel_.static_shared_bytes, variable.bytes, variable.alignment));
  } else if (added) {
    kernel_.variables.push_back(&variable);
    const uint64_t tag = kernel_.parameters.size() + kernel_.variables.size();
    entry->second = assembler_.Constant(Tagged(tag, kVariableAddress));
  }
  return entry->second;
}

void VariableLayout::Finish() {
  assembler_.Define(dynamic_shared_, Reserve(kernel_.static_shared_bytes, 0, dynamic_alignment_));
}

Symbols::Symbols(const Module& module, const Function& function, Assembler& assembler,
                 VariableLayout& layout)
    : module_(module),
      function_(function),
      assembler_(assembler),
      layout_(layout),
      declared_(function.scopes.size()),
      labels_(function.statements.size() + 1) {
  for (int& label : labels_) label = assembler.NewLabel();
}

std::optional<Symbol> Symbols::Declare(const Scope& scope, const std::string& name) {
  if (const std::optional<Type> type = RegisterType(scope, name)) {
    return Symbol{Symbol::kRegister, assembler_.Register(type->bytes), type->bytes};
  }
  const auto variable = scope.variables.find(name);
  if (variable == scope.variables.end()) return std::nullopt;
  return Symbol{Symbol::kVariable, layout_.AddressOf(variable->second)};
}

std::optional<Symbol> Symbols::Find(int scope, const std::string& name) {
  for (; scope >= 0; scope = function_.scopes[scope].parent) {
    if (const auto known = declared_[scope].find(name); known != declared_[scope].end()) {
      return known->second;
    }
    if (const std::optional<Symbol> symbol = Declare(function_.scopes[scope], name)) {
      return declared_[scope][name] = *symbol;
    }
  }
  if (const auto parameter = parameters_.find(name); parameter != parameters_.end()) {
    return parameter->second;
  }
  const auto variable = module_.variables.find(name);
  if (variable == module_.variables.end()) return std::nullopt;
  return Symbol{Symbol::kVariable, layout_.AddressOf(variable->second)};
}

std::optional<int> Symbols::FindLabel(int scope, const std::string& name) const {
  for (; scope >= 0; scope = function_.scopes[scope].parent) {
    const auto& labels = function_.scopes[scope].labels;
    if (const auto label = labels.find(name); label != labels.end()) return labels_[label->second];
  }
  return std::nullopt;
}

const std::vector<Operand>* Symbols::FindBranchTable(int scope, const std::string& name) const {
  for (; scope >= 0; scope = function_.scopes[scope].parent) {
    const auto& tables = function_.scopes[scope].branch_tables;
    if (const auto table = tables.find(name); table != tables.end()) return &table->second;
  }
  return nullptr;
}

}  // namespace cinn_like::sim
