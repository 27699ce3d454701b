#include "cinn_like/options/narrow_dimensions.h"

#include "hlir/readers/graph/graph_format.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

Graph Model(const std::string& limits) {
  const std::string text = absl::StrCat("version: 1 dim { name: 'n' divisor: 4 ", limits, R"( }
      input { name: "x" type: "float32[n, 6]" }
      node { name: "flat" op: "reshape" args: "x" shape: "[6*n]" }
      node { name: "y" op: "softmax" args: "flat" }
      output { name: "y" })");
  return ReadGraph(text, GraphEncoding::kText, {}).value();
}

absl::StatusOr<Graph> Narrowed(const std::string& dims) {
  Settings settings;
  RETURN_IF_ERROR(settings.AddDims(dims));
  return NarrowDimensions(Model("min: 4 max: 100 hint: 16"), settings.open_dims);
}

TEST(NarrowDimensions, GivesTheGraphThatDeclaresThoseLimits) {
  EXPECT_TRUE(StructurallyEqual(Narrowed("n=5..30:12").value(), Model("min: 8 max: 28 hint: 12")));
  EXPECT_TRUE(StructurallyEqual(Narrowed("n=0..999").value(), Model("min: 4 max: 100 hint: 16")));
  EXPECT_TRUE(StructurallyEqual(Narrowed("n=40..80").value(), Model("min: 40 max: 80 hint: 40")));
}

TEST(NarrowDimensions, RefusesARangeWithNoSizeInIt) {
  EXPECT_THAT(Narrowed("n=5..7"),
              FailsWith("no size for 'n', which the model needs from 4 to 100 in multiples of 4"));
}

}  // namespace
}  // namespace cinn_like
