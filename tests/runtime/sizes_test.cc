// Sizes from the writer to their values, dimensions from shapes, and slices of the arena.
#include "runtime/program/sizes.h"

#include <random>

#include "runtime/executor/layout.h"
#include "runtime/program/signature.h"
#include "tests/runtime/sample_program.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

using ::testing::ElementsAre;

class SizesTest : public ::testing::Test {
 protected:
  SizesTest() {
    size_(n_);
    size_(m_);
  }

  void Input(const std::string& name, const std::vector<Expr>& shape) {
    proto::TensorSpec& input = *code_.add_inputs();
    input.set_name(name);
    input.set_dtype("float32");
    for (const Expr extent : shape) *input.add_shape() = size_(extent);
  }
  absl::StatusOr<std::string> Solve(const std::vector<std::vector<int64_t>>& shapes,
                                    const NamedSizes& fixed = {}) {
    std::vector<TensorSpec> given;
    for (const auto& shape : shapes) given.push_back({"", kF32, shape});
    ASSIGN_OR_RETURN(const Sizes sizes, SizesForShapes(code_, given, fixed));
    return ToString(code_, sizes);
  }

  const Expr n_ = Expr::Symbol("n", {0, kMaxElements}, 1, 5);
  const Expr m_ = Expr::Symbol("m", {2, 64}, 2, 7);
  proto::Program code_;
  SizeWriter size_{&code_};
};

TEST_F(SizesTest, HaveTheValuesOfTheirExprs) {
  std::mt19937 random(1);
  std::vector<Expr> exprs = {n_, m_, 3, -5};
  while (exprs.size() < 200) {
    const Expr a = exprs[random() % exprs.size()], b = exprs[random() % 4];
    const Expr made[] = {a + b, a - 7 * b, a * b,     a / m_,    a % m_,
                         a / 3, a % 4,     Min(a, b), Max(a, b), Xor(a % 8, m_)};
    if (const Expr expr = made[random() % std::size(made)]; expr.valid()) exprs.push_back(expr);
  }
  std::vector<proto::Size> written;
  for (const Expr expr : exprs) written.push_back(size_(expr));
  for (const auto& [n, m] : {std::pair(0, 2), {1, 6}, {37, 10}}) {
    const Sizes sizes(code_, {n, m});
    Substitution values = {{n_, n}, {m_, m}};
    for (size_t i = 0; i < exprs.size(); ++i)
      EXPECT_EQ(sizes.Find(written[i]), values(exprs[i]).value()) << exprs[i].ToString();
  }
}

TEST_F(SizesTest, ShareTheirParts) {
  size_(4 * n_ * m_ + n_ / 8);
  const int formulas = code_.formulas_size();
  for (const Expr part : {4 * n_ * m_ + 1, n_ * m_, n_ / 8 - 3, n_, Expr(9)}) size_(part);
  EXPECT_EQ(code_.formulas_size(), formulas);
  EXPECT_EQ(ToString(code_, TypicalSizes(code_).value()), "n = 5, m = 8");
}

TEST_F(SizesTest, AnOverflowSpoilsOnlyWhatNeedsIt) {
  const proto::Size square = size_(n_ * n_ / m_), twice = size_(2 * n_),
                    invalid = size_(Expr::Invalid());
  const Sizes sizes(code_, {kMaxElements, 2});
  EXPECT_THAT(sizes.Get("the grid", square, 0, 9), FailsWith("the grid overflows"));
  EXPECT_EQ(sizes.Find(invalid), std::nullopt);
  EXPECT_EQ(sizes.Find(twice), 2 * kMaxElements);
}

TEST_F(SizesTest, DimensionsAreSolvedFromShapes) {
  Input("keys", {n_ + m_, 3});
  Input("odd", {2 * m_ + 1});
  EXPECT_EQ(Solve({{4, 3}, {9}}).value(), "n = 0, m = 4");
  EXPECT_THAT(
      Solve({{4, 3}, {10}}),
      FailsWith(
          "input 'odd' is float32[10], but the model takes float32[2*m + 1]: axis 0 differs"));
  EXPECT_THAT(Solve({{4, 2}, {9}}), FailsWith("axis 1 differs"));
  EXPECT_THAT(Solve({{4}, {9}}), FailsWith("the rank differs"));
  EXPECT_THAT(Solve({{3, 3}, {9}}),
              FailsWith("n is -1 by axis 0 of input 'keys', but must be from 0"));
  EXPECT_THAT(Solve({{4, 3}, {7}}),
              FailsWith("m is 3 by axis 0 of input 'odd', but must be a multiple of 2"));
  EXPECT_THAT(Solve({{4, 3}, {9}}, {{"k", 1}}),
              FailsWith("no dimension is named 'k'; the program's open dimensions are: n, m"));
}

TEST_F(SizesTest, AMismatchSaysWhereTheOtherSizeCameFrom) {
  Input("a", {m_, n_});
  Input("b", {n_});
  EXPECT_THAT(Solve({{2, 5}, {6}}),
              FailsWith("input 'b' is float32[6], but the model takes float32[n]: axis 0 differs; "
                        "n is 5 by axis 1 of input 'a'"));
}

TEST_F(SizesTest, ADimensionThatNoShapeDecidesIsGivenByName) {
  Input("a", {n_ * m_});
  EXPECT_THAT(Solve({{12}}), FailsWith("do not decide the dimension 'n'"));
  EXPECT_EQ(Solve({{12}}, {{"m", 4}}).value(), "n = 3, m = 4");
}

TEST_F(SizesTest, ASliceStartsAfterTheEndsOfThoseItNames) {
  Merge("steps { variants { blocks { constant: 1 } } }", code_);
  const auto slice = [&](Expr bytes, const std::vector<int>& after) {
    proto::Argument& argument = *code_.mutable_steps(0)->mutable_variants(0)->add_arguments();
    argument.set_space(proto::Argument::ARENA);
    argument.set_index(code_.arena_size());
    proto::Slice& added = *code_.add_arena();
    *added.mutable_bytes() = size_(bytes);
    added.mutable_after()->Add(after.begin(), after.end());
  };
  slice(n_, {});
  slice(100 * m_, {});
  slice(10, {0, 1});
  slice(1, {0});
  const auto places = [&](int n, int m) {
    const Layout layout = LayOut(code_, {}, Sizes(code_, {n, m})).value();
    return std::vector{layout.pointers[2].offset, layout.pointers[3].offset,
                       layout.buffer_bytes[layout.numbers.arena()]};
  };
  EXPECT_THAT(places(0, 4), ElementsAre(512, 0, 522));
  EXPECT_THAT(places(1025, 4), ElementsAre(1280, 1280, 1290));
}

}  // namespace
}  // namespace cinn_like
