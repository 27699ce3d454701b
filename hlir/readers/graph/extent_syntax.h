// Extents, shapes and types as the graph format spells them: "float16[batch, 2*n + 1]".
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "hlir/op.h"

namespace cinn_like {

// What the name of each dimension stands for: a symbol, or the size that it is bound to.
using DimensionScope = absl::flat_hash_map<std::string, Expr>;

absl::StatusOr<Expr> ParseExtent(absl::string_view text, const DimensionScope& scope);
absl::StatusOr<Shape> ParseShape(absl::string_view text, const DimensionScope& scope);
// An element type alone is a scalar.
absl::StatusOr<Type> ParseType(absl::string_view text, const DimensionScope& scope);
absl::StatusOr<DType> ParseElementType(absl::string_view text);

// Unlike ToString, which is for people, these promise that parsing gives the same value back.
std::string FormatExtent(Expr extent);
std::string FormatShape(const Shape& shape);
std::string FormatType(const Type& type);

}  // namespace cinn_like
