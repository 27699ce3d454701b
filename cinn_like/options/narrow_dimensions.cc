#include "cinn_like/options/narrow_dimensions.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_join.h"
#include "hlir/expr_sizes.h"
#include "hlir/model_notes.h"
#include "hlir/readers/onnx/restrictions.h"
#include "hlir/resize.h"
#include "hlir/structure.h"

namespace cinn_like {
namespace {

std::map<std::string, const Atom*> OpenDimensionsOf(const Graph& graph) {
  std::map<std::string, const Atom*> symbols;
  for (Node node : graph.nodes()) {
    ForEachSize(node.op, [&](Expr expr) {
      for (const Atom* symbol : SymbolsOf(expr)) symbols[symbol->name] = symbol;
    });
  }
  return symbols;
}

absl::StatusOr<Expr> Narrow(const Atom& symbol, const OpenDimension& given,
                            const std::vector<SizeCheck>& checks) {
  for (const SizeCheck& check : checks) {
    const std::optional<int64_t> size = OnlySizeThatFits(&symbol, check.slack);
    if (!size) continue;
    if (*size >= given.range.min && *size <= given.range.max) return Expr(*size);
    return BadInput("--dims leaves no size for '", symbol.name, "', which node '", check.node,
                    "' needs to be ", *size);
  }
  const int64_t step = symbol.divisor;
  const Range range = {(CeilDiv(std::max(symbol.range.min, given.range.min), step) * step).value(),
                       (Expr(std::min(symbol.range.max, given.range.max)) / step * step).value()};
  if (range.min > range.max) {
    return BadInput("--dims leaves no size for '", symbol.name, "', which the model needs from ",
                    symbol.range.min, " to ", symbol.range.max,
                    step > 1 ? absl::StrCat(" in multiples of ", step) : "");
  }
  return Expr::Symbol(symbol.name, range, step, given.typical.value_or(symbol.hint));
}

// Where a broadcast joins two dimensions and only one is given, the other is typically as large.
void FollowTypicalSizes(const std::vector<SizeCheck>& checks,
                        std::map<const Atom*, Expr>& narrowed) {
  for (const SizeCheck& check : checks) {
    std::vector<const Atom*> symbols = SymbolsOf(check.slack);
    const auto leader =
        std::ranges::find_if(symbols, [&](const Atom* x) { return narrowed.contains(x); });
    if (leader == symbols.end()) continue;
    const int64_t typical = narrowed.at(*leader).hint();
    Substitution as_given, as_leader;
    for (const Atom* symbol : symbols) {
      const bool follows = !narrowed.contains(symbol);
      as_given.Replace(Expr::Of(symbol), follows ? symbol->hint : narrowed.at(symbol).hint());
      as_leader.Replace(Expr::Of(symbol), follows ? typical : narrowed.at(symbol).hint());
    }
    if (!ProvablyLess(as_given(check.slack), 0) || !ProvablyAtMost(0, as_leader(check.slack)))
      continue;
    for (const Atom* symbol : symbols)
      narrowed.emplace(symbol, Expr::Symbol(symbol->name, symbol->range, symbol->divisor, typical));
  }
}

}  // namespace

absl::StatusOr<Graph> NarrowDimensions(const Graph& graph,
                                       const std::map<std::string, OpenDimension>& given) {
  const std::map<std::string, const Atom*> symbols = OpenDimensionsOf(graph);
  ModelNotes notes = graph.notes();
  std::map<const Atom*, Expr> replacements;
  for (const auto& [name, limits] : given) {
    const auto found = symbols.find(name);
    if (found == symbols.end()) {
      const auto append_name = [](std::string* text, const auto& entry) {
        text->append(entry.first);
      };
      return BadInput(
          "--dims gives '", name,
          "' a range, but the dimensions that have no size from the model or from --inputs are: ",
          symbols.empty() ? "none" : absl::StrJoin(symbols, ", ", append_name));
    }
    ASSIGN_OR_RETURN(const Expr symbol, Narrow(*found->second, limits, notes.checks));
    replacements[found->second] = symbol;
    if (symbol.range().min != found->second->range.min) notes.causes[name].min.clear();
    if (symbol.range().max != found->second->range.max) notes.causes[name].max.clear();
  }
  FollowTypicalSizes(notes.checks, replacements);
  Substitution narrowed;
  for (const auto& [symbol, replacement] : replacements)
    narrowed.Replace(Expr::Of(symbol), replacement);
  for (SizeCheck& check : notes.checks) {
    check.slack = narrowed(check.slack);
    if (ProvablyLess(check.slack, 0))
      return BadInput("no size in the ranges of --dims fits node '", check.node, "'");
  }
  if (notes.structure != nullptr) {
    Block structure = *notes.structure;
    ForEachSize(structure, [&](Expr& size) { size = narrowed(size); });
    notes.structure = std::make_shared<Block>(std::move(structure));
  }
  absl::StatusOr<Graph> result = WithSizes(graph, std::ref(narrowed));
  RETURN_IF_ERROR(Within("with the ranges of --dims", result.status()));
  result->SetNotes(std::move(notes));
  return result;
}

}  // namespace cinn_like
