#include "hlir/readers/dimensions.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>

#include "absl/strings/str_join.h"
#include "hlir/extent_limits.h"

namespace cinn_like {
namespace {

struct Binding {
  Expr symbol;
  int64_t size;
  // Such as "axis 0 of input 'x'".
  std::string source;
};
using Bindings = std::map<std::string, Binding>;

// One axis of a given tensor, and what the model declares for it.
struct GivenAxis {
  Expr declared;
  int64_t size;
  std::string place;
};

Substitution SubstitutionOf(const Bindings& bindings) {
  Substitution sizes;
  for (const auto& [name, binding] : bindings) sizes.Replace(binding.symbol, binding.size);
  return sizes;
}

absl::StatusOr<Bindings> BindByName(const std::vector<Dimension>& dimensions,
                                    const std::map<std::string, int64_t>& sizes) {
  Bindings bindings;
  std::vector<std::string> names;
  for (const Dimension& dimension : dimensions) {
    const std::string& name = names.emplace_back(dimension.symbol.atom()->name);
    if (sizes.contains(name)) bindings[name] = {dimension.symbol, sizes.at(name), "--dims"};
  }
  for (const auto& [name, size] : sizes) {
    if (bindings.contains(name)) continue;
    return BadInput("--dims names '", name, "', but the model's symbolic dimensions are: ",
                    names.empty() ? "none" : absl::StrJoin(names, ", "));
  }
  return bindings;
}

absl::StatusOr<std::vector<GivenAxis>> GivenAxes(const std::vector<op::Parameter>& inputs,
                                                 const NamedTensors& given) {
  absl::flat_hash_map<absl::string_view, const Tensor*> tensors;
  for (const auto& [name, tensor] : given) tensors[name] = &tensor;
  std::vector<GivenAxis> axes;
  for (const auto& [name, type] : inputs) {
    const auto found = tensors.find(name);
    if (found == tensors.end()) continue;
    const Tensor& tensor = *found->second;
    if (tensor.shape().size() != type.rank()) {
      return BadInput("input '", name, "' is given as ", tensor.TypeString(),
                      ", but the model needs ", type.ToString());
    }
    for (int axis = 0; axis < type.rank(); ++axis) {
      axes.push_back({type.shape[axis], tensor.shape()[axis],
                      absl::StrCat("axis ", axis, " of input '", name, "'")});
    }
  }
  return axes;
}

// Solves the extents that are linear in one unbound symbol. Returns whether it bound any.
bool Solve(const std::vector<GivenAxis>& axes, Bindings& bindings) {
  Substitution known = SubstitutionOf(bindings);
  bool progress = false;
  for (const GivenAxis& axis : axes) {
    const Expr extent = known(axis.declared);
    if (extent.addends().size() != 1) continue;
    const auto [coefficient, atom] = extent.addends()[0];
    if (atom->kind != Atom::kSymbol) continue;
    const Expr rest = Expr(axis.size) - extent.constant_part();
    const Expr size = coefficient > 0 ? rest / coefficient : -rest / -Expr(coefficient);
    if (!size.valid() || size * coefficient != rest) continue;
    progress |= bindings.insert({atom->name, {Expr::Of(atom), size.value(), axis.place}}).second;
  }
  return progress;
}

std::string Describe(const Binding& binding) {
  return absl::StrCat(binding.symbol.atom()->name, " is ", binding.size, " by ", binding.source);
}

absl::Status CheckLimits(const Binding& binding) {
  const Atom& symbol = *binding.symbol.atom();
  if (binding.size < symbol.range.min || binding.size > symbol.range.max) {
    return BadInput(Describe(binding), ", but must be from ", symbol.range.min, " to ",
                    symbol.range.max);
  }
  if (binding.size % symbol.divisor != 0) {
    return BadInput(Describe(binding), ", but must be a multiple of ", symbol.divisor);
  }
  return absl::OkStatus();
}

absl::Status Mismatch(const GivenAxis& axis, const Bindings& bindings) {
  std::set<std::string> causes;
  for (const Atom* symbol : SymbolsOf(axis.declared)) {
    const auto found = bindings.find(symbol->name);
    if (found != bindings.end()) causes.insert(Describe(found->second));
  }
  return BadInput(axis.place, " has size ", axis.size, ", but the model needs ",
                  axis.declared.ToString(), causes.empty() ? "" : ", and ",
                  absl::StrJoin(causes, " and "));
}

}  // namespace

absl::StatusOr<Substitution> BindDimensions(const std::vector<Dimension>& dimensions,
                                            const std::vector<op::Parameter>& inputs,
                                            const ReadOptions& options) {
  ASSIGN_OR_RETURN(Bindings bindings, BindByName(dimensions, options.dims));
  std::vector<GivenAxis> axes;
  if (options.inputs != nullptr) {
    ASSIGN_OR_RETURN(axes, GivenAxes(inputs, *options.inputs));
  }
  while (Solve(axes, bindings)) continue;
  for (const auto& [symbol, size] : dimensions) {
    if (size && !options.open.contains(symbol.atom()->name))
      bindings.insert({symbol.atom()->name, {symbol, *size, "default"}});
  }
  while (Solve(axes, bindings)) continue;

  for (const auto& [name, binding] : bindings) RETURN_IF_ERROR(CheckLimits(binding));
  Substitution sizes = SubstitutionOf(bindings);
  for (const GivenAxis& axis : axes) {
    if (sizes(axis.declared) != axis.size) return Mismatch(axis, bindings);
  }
  return sizes;
}

absl::StatusOr<Shape> InferMissingExtent(Shape shape, const Type& from) {
  const int64_t missing = std::count(shape.begin(), shape.end(), Expr(-1));
  if (missing == 0) return shape;
  if (shape.size() > kMaxRank)
    return BadInput("rank ", shape.size(), " is above the limit of ", kMaxRank);
  RETURN_IF_ERROR(CheckExtents(shape));
  const absl::Status misfit = BadInput("cannot reshape ", from.ToString(), " to ", ToString(shape));
  if (missing > 1) return misfit;
  // Cancelling equal extents first spares the algebra a division by symbols.
  Shape numerator = from.shape;
  Expr denominator = 1;
  for (Expr extent : shape) {
    if (extent == -1) continue;
    if (ProvablyAtMost(extent, 0)) return misfit;
    const auto twin = std::find(numerator.begin(), numerator.end(), extent);
    if (twin != numerator.end()) {
      numerator.erase(twin);
    } else {
      denominator = denominator * extent;
    }
  }
  *std::find(shape.begin(), shape.end(), Expr(-1)) = Product(numerator) / denominator;
  // Whether open sizes fit is for the reshape to find.
  if (StaticShape(from.shape) && StaticShape(shape) && Product(shape) != from.elements())
    return misfit;
  return shape;
}

}  // namespace cinn_like
