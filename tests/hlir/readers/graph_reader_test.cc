#include <gmock/gmock.h>

#include <map>

#include "hlir/ops.h"
#include "tests/hlir/readers/graph_text.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pointwise;

// A graph whose output is the node with these fields. Its input x is float32[2, 3].
absl::StatusOr<Graph> OneNode(const std::string& fields) {
  return FromText(R"(input { name: "x" type: "float32[2, 3]" } output { name: "y" }
                     node { name: "y" )" +
                  fields + " }");
}

std::vector<double> Apply(const std::string& fields) {
  return ValuesOf(OneNode(fields), {{"x", Tensor::FromDoubles(kF32, {2, 3}, {0, 1, 2, 3, 4, 5})}});
}

TEST(GraphReader, TheExampleIsWhatTheBuilderMakes) {
  Builder b;
  const Value x = b.Input("x", kF16, {512, 1024});
  const Value sum = x + b.Input("residual", kF16, {512, 1024});
  const Value gamma = b.Input("gamma", kF16, {1024});
  b.Output("sum", sum);
  b.Output("y", LayerNorm(sum, {-1}, 1e-5, gamma, b.Input("beta", kF16, {1024})));
  EXPECT_TRUE(StructurallyEqual(ReadModel("examples/add_layer_norm.pbtxt").value(), *b.Build()));
}

TEST(GraphReader, ANumberTakesTheOtherOperandsType) {
  EXPECT_THAT(Apply(R"(op: "sub" args: ["1", "x"])"), ElementsAre(1, 0, -1, -2, -3, -4));
  EXPECT_THAT(Apply(R"(op: "select" args: ["false", "x", "0.5"])"), ::testing::Each(0.5));
  EXPECT_THAT(Apply(R"(op: "gather" args: ["x", "-1"])"), ElementsAre(3, 4, 5));
  EXPECT_THAT(ResultOf(OneNode(R"(op: "select" args: ["true", "1", "0"])")),
              HasSubstr("nothing gives 1 a type"));
}

TEST(GraphReader, ANameComesBeforeANumber) {
  EXPECT_EQ(ResultOf(FromText(R"(input { name: "7" type: "int8[4]" } output { name: "y" }
                                 node { name: "y" op: "add" args: ["7", "8"] })")),
            "int8[4]");
}

TEST(GraphReader, SlicesCountFromTheEndAndStepBackwards) {
  const std::string slice = R"(op: "slice" args: "x" axis: -1 )";
  EXPECT_THAT(Apply(slice + R"(start: "-2")"), ElementsAre(1, 2, 4, 5));
  EXPECT_THAT(Apply(slice + R"(end: "-1")"), ElementsAre(0, 1, 3, 4));
  EXPECT_THAT(Apply(slice + "step: -2"), ElementsAre(2, 0, 5, 3));
  EXPECT_THAT(ResultOf(OneNode(slice + R"(end: "4")")), HasSubstr("reads 0 to 3 on axis 1"));
}

TEST(GraphReader, ScansRunAlongTheLastAxisByDefault) {
  EXPECT_THAT(Apply(R"(op: "scan" args: "x" combiner: "sum")"), ElementsAre(0, 1, 3, 3, 7, 12));
}

TEST(GraphReader, WindowsSlide) {
  const auto slide = [](const std::string& fields) {
    return FromText(
        R"(node { name: "x" op: "constant" type: "float32[1, 1, 4]" value: "1, 2, 4, 8" }
                       node { name: "w" op: "constant" type: "float32[1, 1, 2]" value: "1, 10" }
                       output { name: "y" } node { name: "y" )" +
        fields + "}");
  };
  const std::string conv = R"(op: "conv" args: ["x", "w"] )";
  const std::string average = R"(op: "average_pool" args: "x" window: 2 strides: 2 pads: 1 )";
  EXPECT_THAT(ValuesOf(slide(conv + "pads: [1, 0] strides: 2")), ElementsAre(10, 42));
  EXPECT_THAT(ValuesOf(slide(conv + "dilations: 2")), ElementsAre(41, 82));
  EXPECT_THAT(ValuesOf(slide(R"(op: "conv_transpose" args: ["x", "w"] strides: 2 pads: 1)")),
              ElementsAre(10, 2, 20, 4, 40, 8));
  EXPECT_THAT(ValuesOf(slide(R"(op: "max_pool" args: "x" window: 3 strides: 2 round_up: true)")),
              ElementsAre(4, 8));
  EXPECT_THAT(ValuesOf(slide(average)), ElementsAre(1, 3, 8));
  EXPECT_THAT(ValuesOf(slide(average + "count_padding: true")), ElementsAre(0.5, 3, 4));
  EXPECT_THAT(ResultOf(slide(conv + "strides: [1, 1]")), HasSubstr("'strides' has 2 numbers"));
  EXPECT_THAT(ResultOf(slide(conv + "strides: 0")), HasSubstr("must be from 1"));
  EXPECT_THAT(ResultOf(slide(conv + "groups: 2")), HasSubstr("cannot convolve"));
  EXPECT_THAT(ResultOf(slide(conv + "dilations: 4")), HasSubstr("spans 5 does not fit axis 2"));
}

TEST(GraphReader, OneNumberFillsAConstantWithoutStoringIt) {
  EXPECT_THAT(Apply(R"(op: "constant" type: "int8[3]" value: "7")"), ElementsAre(7, 7, 7));
  EXPECT_EQ(ResultOf(OneNode(R"(op: "constant" type: "int8[1000000, 1000000]" value: "7")")),
            "int8[1000000, 1000000]");
}

TEST(GraphReader, TakesWindowsFilesCommentsAndAnyScript) {
  const std::string text =
      "\xEF\xBB\xBF# größe\rversion: 1\r\ndim { name: \"长度\" size: 3 }\r\n"
      "input { name: \"naïve #1\" type: \"int32[2*长度]\" }  # é\r\n"
      "output { name: \"naïve #1\" }";
  EXPECT_EQ(ResultOf(ReadGraph(text, GraphEncoding::kText)), "int32[6]");
}

TEST(GraphReader, MistakesInANodeNameItsLineAndSayWhatWasMeant) {
  const std::map<std::string, std::string> mistakes = {
      {R"(op: "sofmax" args: "x")", "no op is named 'sofmax'; did you mean 'softmax'?"},
      {R"(op: "LayerNorm" args: "x")", "did you mean 'layer_norm'?"},
      {R"(op: "exp" args: "X")", "no input or earlier node is named 'X'; did you mean 'x'?"},
      {R"(op: "exp" args: "y")", "no input or earlier node is named 'y'"},
      {R"(op: "add" args: "x")", "add takes 2 args, but has 1"},
      {R"(op: "concat" axis: 0)", "concat takes 1 or more args, but has 0"},
      {R"(op: "sum" args: "x" axis: 1)", "sum takes no 'axis'; it takes axes, keep_dims"},
      {R"(op: "cast" args: "x")", "cast needs 'to'"},
      {R"(op: "cast" args: "x" to: "half")", "'half' is not an element type; they are bool,"},
      {R"(op: "softmax" args: "x" axis: 2)", "axis 2 is out of range for float32[2, 3]"},
      {R"(op: "reshape" args: "x" shape: "[4, -1]")", "cannot reshape float32[2, 3] to [4, -1]"},
      {R"(op: "neg" args: "x" type: "int8")", "declared as int8[], but is computed as float32[2,"},
      {R"(op: "constant" type: "int8[3]" value: "1 2")", "has 2 numbers for int8[3]"},
      {R"(op: "constant" type: "int8[-1]" value: "")", "negative extent"},
      {R"(op: "constant" type: "int8[999999999999]" data: "a")", "but has 1"},
      {R"(op: "view" args: "x" shape: "[2]" axes: 0)", "differ in length"},
      {R"(op: "reduce" args: "x" combiner: "total")", "no combiner is named 'total'"},
      {R"(args: "x")", "has no op"},
  };
  for (const auto& [fields, message] : mistakes) {
    EXPECT_THAT(ResultOf(OneNode(fields)),
                AllOf(HasSubstr("line 2: node 'y': "), HasSubstr(message)));
  }
}

TEST(GraphReader, MistakesInTheFileAreNamed) {
  const std::string x = R"(input { name: "x" type: "bool" })";
  EXPECT_THAT(ResultOf(FromText("\n\nnode { inputs: 'x' }")),
              AllOf(HasSubstr("line 3, column"), HasSubstr("Its fields are name, op, args")));
  EXPECT_THAT(ResultOf(FromText(x + "\n" + x)), HasSubstr("line 2: input 'x': is defined twice"));
  EXPECT_THAT(ResultOf(FromText(x)), HasSubstr("no outputs"));
  EXPECT_THAT(ResultOf(FromText("input { name: 'x' }")), HasSubstr("needs a type"));
  EXPECT_THAT(ResultOf(FromText("dim { name: 'n' min: 3 max: 2 }")), HasSubstr("min is above"));
  EXPECT_THAT(ResultOf(ReadGraph(x, GraphEncoding::kText)), HasSubstr("`version: 1`"));
  EXPECT_THAT(ResultOf(ReadGraph("\xFF\xFEv", GraphEncoding::kText)), HasSubstr("UTF-16"));
}

TEST(GraphReader, ADimensionWithOneSizeIsThatSize) {
  const std::string rest = "input { name: 'x' type: 'bool[n + 1]' } output { name: 'x' }";
  EXPECT_EQ(ResultOf(FromText("dim { name: 'n' min: 4 max: 4 }" + rest)), "bool[5]");
  EXPECT_THAT(ResultOf(FromText("dim { name: 'n' max: 0 size: 1 }" + rest)),
              HasSubstr("allow only 0"));
}

TEST(GraphReader, DeepNestingIsRefused) {
  for (const char* opening : {"a {", "["}) {
    std::string text = "a: ";
    for (int i = 0; i < 200'000; ++i) text += opening;
    EXPECT_THAT(ResultOf(FromText(text)), HasSubstr("line 1"));
  }
}

TEST(GraphReader, ANewerVersionIsRefusedWhateverItHolds) {
  const auto newer = HasSubstr("has format version 2, but this cinn_like reads up to 1");
  EXPECT_THAT(ResultOf(ReadGraph("loop { trips: 3 } version: 2", GraphEncoding::kText)), newer);
  EXPECT_THAT(ResultOf(ReadGraph("\x30\x07\x78\x02", GraphEncoding::kBinary)), newer);
}

TEST(GraphReader, ABinaryFileThatIsCutShortAnywhereIsRefused) {
  const std::string whole =
      *WriteGraph(*ReadModel("examples/add_layer_norm.pbtxt"), GraphEncoding::kBinary);
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(ResultOf(ReadGraph(whole.substr(0, size), GraphEncoding::kBinary)),
                HasSubstr("cut short"));
  }
}

TEST(GraphReader, VersionOneFilesKeepTheirMeaning) {
  NamedTensors inputs = {{"x", Tensor::FromDoubles(kF32, {2, 4}, {1, 2, 3, 4, -2, 0.5, 5, 1.5})}};
  const absl::StatusOr<Graph> text =
      ReadModel("tests/hlir/readers/fixtures/version_1.pbtxt", {.inputs = &inputs});
  const absl::StatusOr<Graph> binary =
      ReadModel("tests/hlir/readers/fixtures/version_1.pb", {.inputs = &inputs});
  ASSERT_TRUE(text.ok() && binary.ok()) << text.status() << binary.status();
  EXPECT_TRUE(StructurallyEqual(*text, *binary));

  // From NumPy.
  const std::map<std::string, std::vector<double>> expected = {
      {"raw", {1, 255}},
      {"iota", {3, 4}},
      {"extent", {4}},
      {"functions", {0.62644, 0.6224, 0.61996, 0.6182, 0.6224, 0.63017, 0.61684, 0.62411}},
      {"arithmetic", {2, 2, 12.25, 16, 4, 4, 2.25, 2.25}},
      {"flags", {1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1, 0, 1, 1, 0, 1,
                 1, 0, 0, 1, 0, 0, 1, 0, 1, 0, 1, 1, 1, 1, 1, 0}},
      {"cast", {1, -1, 3, -1, -2, 0, -1, 1}},
      {"pad", {9, 1.5, 5, 0.5, -2, 9, 9}},
      {"view", {0.5, 5, 1.5, 0.5, 5, 1.5}},
      {"columns",
       {-1, 2.5, 8, 5.5, -2, 1, 15, 6, 1, 2, 5, 4, -2, 0.5, 3, 1.5, -0.5, 1.25, 4, 2.75}},
      {"argmax", {6}},
      {"argmin", {0, 0}},
      {"reduce", {5, 25.25}},
      {"exp_sum", {1.553, 1.04222}},
      {"norms", {3.70508, 2.93392, -1.05537, 3.54267, 0.79518, 1.5819, 5.65171, 0.96087}},
      {"matmul", {-20, 23}},
  };
  const NamedTensors outputs = Evaluate(*text, inputs).value();
  ASSERT_EQ(outputs.size(), expected.size() + 1);
  for (const auto& [name, tensor] : outputs) {
    if (name == "others") {
      EXPECT_EQ(tensor.bytes(), std::string("\x00\x80\xc0\x7f\x80\x7f\xc1\x7f", 8));
    } else {
      EXPECT_THAT(tensor.ToDoubles(), Pointwise(DoubleNear(2e-5), expected.at(name))) << name;
    }
  }
}

}  // namespace
}  // namespace cinn_like
