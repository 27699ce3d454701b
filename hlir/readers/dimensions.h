// Gives sizes to a model's symbolic dimensions, by the same rules for every format.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "hlir/expr_sizes.h"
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

// Replaces a -1 in `shape`, if it has one, so that it holds the elements of `from` at the sizes
// where any extent would.
absl::StatusOr<Shape> InferMissingExtent(Shape shape, const Type& from);

}  // namespace cinn_like
