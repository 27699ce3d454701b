// Gives sizes to a model's symbolic dimensions, by the same rules for every format.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "hlir/op.h"
#include "hlir/readers/read_model.h"

namespace cinn_like {

// What is known of a dimension whose model says nothing more than its name.
inline constexpr Range kAnyExtent = {0, kMaxElements};
inline constexpr int64_t kTypicalExtent = 128;

struct Dimension {
  Expr symbol;
  std::optional<int64_t> default_size;
};

// Maps each dimension to its size from `options.dims`, else to the one that the given tensors imply
// for `inputs`, else to its default. Fails if these disagree or break a dimension's limits.
absl::StatusOr<Substitution> BindDimensions(const std::vector<Dimension>& dimensions,
                                            const std::vector<op::Parameter>& inputs,
                                            const ReadOptions& options);

// The symbols in `expr`. One may come more than once.
std::vector<const Atom*> SymbolsOf(Expr expr);

// Replaces a -1 in `shape`, if it has one, so that it holds the elements of `from`.
absl::StatusOr<Shape> InferMissingExtent(Shape shape, const Type& from);

}  // namespace cinn_like
