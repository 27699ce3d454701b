// Shape arithmetic on open dimensions, and what a model comes to require of them.
#include <gmock/gmock.h>

#include "hlir/model_notes.h"
#include "tests/hlir/readers/onnx_nodes.h"

namespace cinn_like {
namespace {

using ::testing::HasSubstr;

const std::map<std::string, Ints> kLists = {{"0", {0}},         {"1", {1}},   {"2", {2}},
                                            {"3", {3}},         {"-1", {-1}}, {"-2", {-2}},
                                            {"end", {kHighest}}};

// `nodes` may read "n", the list of x's first extent, and those of kLists.
OnnxModel WithExtent(std::vector<OnnxNode> nodes) {
  nodes.push_back(NodeOf("shape", "Shape", {"x"}));
  nodes.push_back(NodeOf("n", "Gather", {"shape", "0"}));
  OnnxModel model = ModelOf(std::move(nodes), kLists);
  model.initializers.emplace("1.5", Tensor::FromDoubles(kF32, {}, {1.5}));
  model.initializers.emplace("table", Tensor(kF32, {16, 6}));
  return model;
}

OnnxNode CastOf(const std::string& output, const std::string& input, int64_t to) {
  return NodeOf(output, "Cast", {input}, {{"to", to}});
}

// The graph with an open batch, once it gets a size, computes what the graph of that size does.
void ExpectRightAtEverySize(const OnnxModel& model) {
  const absl::StatusOr<Graph> open = ImportOnnx(model, {});
  ASSERT_TRUE(open.ok()) << open.status();
  const std::string file = WriteGraph(*open, GraphEncoding::kBinary).value();
  for (int64_t size = 0; size < 8; ++size) {
    NamedTensors inputs = {{"x", Tensor(kF32, {size, 6})}};
    for (int i = 0; i < 6 * size; ++i) inputs[0].tensor.Set(i, Scalar::FromInt(kF32, i));
    const auto sized = ReadGraph(file, GraphEncoding::kBinary, {.inputs = &inputs});
    const auto direct = ImportOnnx(model, {.inputs = &inputs});
    EXPECT_EQ(ResultOf(sized), ResultOf(direct)) << size << "\n" << ToString(*open);
    EXPECT_EQ(ValuesOf(sized, inputs), ValuesOf(direct, inputs)) << size;
  }
}

TEST(OnnxDimensions, ArithmeticFoldsToTheValuesThatEachSizeGives) {
  for (const char* type : {"Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Less", "Equal"}) {
    SCOPED_TRACE(type);
    const OnnxModel model = WithExtent(
        {NodeOf("a", "Sub", {"n", "3"}), NodeOf("b", type, {"a", "2"}), CastOf("y", "b", 7)});
    const Graph graph = ImportOnnx(model, {}).value();
    EXPECT_TRUE(graph[graph.outputs()[0].node].Is<op::Iota>());
    ExpectRightAtEverySize(model);
  }
}

TEST(OnnxDimensions, SlicesAndRangesTakeOpenBounds) {
  for (const char* start : {"0", "-2", "a", "end"}) {
    for (const char* end : {"n", "a", "-1", "end"}) {
      for (const char* step : {"1", "2", "-1"}) {
        SCOPED_TRACE(absl::StrCat(start, ":", end, ":", step));
        const OnnxNode a = NodeOf("a", "Sub", {"3", "n"});
        ExpectRightAtEverySize(WithExtent({a, NodeOf("y", "Slice", {"x", start, end, "0", step})}));
        ExpectRightAtEverySize(WithExtent({a, NodeOf("y", "Range", {"a", "n", step})}));
      }
    }
  }
}

TEST(OnnxDimensions, TheIdiomsOfExportersLeavePlainExtents) {
  EXPECT_EQ(
      Import(WithExtent({NodeOf("a", "Concat", {"n", "-1"}, {{"axis", int64_t{0}}}),
                         NodeOf("b", "Equal", {"a", "-1"}), NodeOf("c", "Where", {"b", "1", "a"}),
                         NodeOf("y", "Expand", {"1.5", "c"})})),
      "float32[batch, 1]");
  EXPECT_EQ(Import(WithExtent({NodeOf("a", "ReduceProd", {"shape"}), NodeOf("b", "Div", {"a", "n"}),
                               NodeOf("y", "ConstantOfShape", {"b"})})),
            "float32[6]");
  const OnnxModel scaled = WithExtent(
      {CastOf("a", "n", kOnnxFloat), NodeOf("b", "Mul", {"a", "1.5"}), NodeOf("c", "Floor", {"b"}),
       CastOf("d", "c", 7), NodeOf("y", "ConstantOfShape", {"d"})});
  ExpectRightAtEverySize(scaled);
}

TEST(OnnxDimensions, OtherArithmeticIsLeftToTheRunOrAsksForSizes) {
  const OnnxModel model = WithExtent({CastOf("a", "n", kOnnxFloat), NodeOf("b", "Sqrt", {"a"}),
                                      CastOf("c", "b", 7), NodeOf("y", "ConstantOfShape", {"c"})});
  EXPECT_EQ(Import(model, {.dims = {{"batch", 9}}}), "float32[3]");
  EXPECT_EQ(Import(model), "float32[y#1]");
  EXPECT_THAT(Import(WithExtent({NodeOf("y", "GatherND", {"table", "i"}), CastOf("i", "t", 7),
                                 NodeOf("t", "Transpose", {"x"})})),
              HasSubstr("do not fit float32[16, 6]; give the dimensions sizes with --dims"));
}

TEST(OnnxDimensions, ATableLimitsALengthOnlyWhereANodeNeedsThat) {
  const OnnxNode cut = NodeOf("cut", "Slice", {"table", "0", "n"});
  EXPECT_EQ(Import(WithExtent({cut, NodeOf("y", "Neg", {"cut"})})), "float32[min(16, batch), 6]");
  const Graph graph = ImportOnnx(WithExtent({cut, NodeOf("y", "Add", {"cut", "x"})}), {}).value();
  EXPECT_EQ(ResultOf(graph), "float32[batch, 6]");
  EXPECT_EQ(graph[graph.inputs()[0]].type.shape[0].range(), (Range{0, 16}));
}

TEST(OnnxDimensions, GatherElementsNeverReadsPastATableOfFewerRows) {
  const OnnxModel model = WithExtent(
      {CastOf("i", "x", 7), NodeOf("y", "GatherElements", {"table", "i"}, {{"axis", int64_t{1}}})});
  const std::string file =
      WriteGraph(ImportOnnx(model, {}).value(), GraphEncoding::kBinary).value();
  for (int64_t rows : {16, 17}) {
    NamedTensors inputs = {{"x", Tensor(kF32, {rows, 6})}};
    const Graph graph = ReadGraph(file, GraphEncoding::kBinary, {.inputs = &inputs}).value();
    EXPECT_EQ(Evaluate(graph, inputs).ok(), rows == 16);
  }
}

TEST(OnnxDimensions, AReshapeIntoRowsOfFourNeedsOnlyAnEvenBatch) {
  OnnxModel model = ModelOf({NodeOf("y", "Reshape", {"x", "shape"})}, {{"shape", {-1, 4}}});
  const Graph graph = ImportOnnx(model, {}).value();
  const Expr batch = graph[graph.inputs()[0]].type.shape[0];
  EXPECT_FALSE(batch.is_constant());
  EXPECT_EQ(batch.divisor(), 2);
}

TEST(OnnxDimensions, PaddingToAMultipleNeedsNoCheck) {
  const OnnxModel model = WithExtent(
      {NodeOf("minus", "Neg", {"n"}), NodeOf("more", "Mod", {"minus", "3"}),
       NodeOf("pads", "Concat", {"0", "more"}, {{"axis", int64_t{0}}}),
       NodeOf("padded", "Pad", {"x", "pads", "", "0"}), NodeOf("size", "Shape", {"padded"}),
       NodeOf("rows", "Concat", {"-1", "3", "3", "2"}, {{"axis", int64_t{0}}}),
       NodeOf("windows", "Reshape", {"padded", "rows"}),
       NodeOf("back", "Reshape", {"windows", "size"}), NodeOf("cut", "Slice", {"back", "0", "n"}),
       NodeOf("y", "Add", {"cut", "x"})});
  const Graph graph = ImportOnnx(model, {}).value();
  EXPECT_EQ(ResultOf(graph), "float32[batch, 6]");
  EXPECT_TRUE(graph.notes().checks.empty());
  ExpectRightAtEverySize(model);
}

TEST(OnnxDimensions, ALaterNodeSettlesWhichOperandStretches) {
  OnnxModel model = ModelOf({NodeOf("sum", "Add", {"x", "z"}),
                             NodeOf("y", "Concat", {"sum", "x"}, {{"axis", int64_t{1}}})});
  model.inputs.push_back({"z", kOnnxFloat, {{"other", int64_t{6}}}});
  const Graph graph = ImportOnnx(model, {}).value();
  EXPECT_EQ(ResultOf(graph), "float32[batch, 12]");
  ASSERT_EQ(graph.notes().checks.size(), 1);
  EXPECT_EQ(graph.notes().checks[0].node, "sum");
}

TEST(OnnxDimensions, NodesMakeDimensionsEqual) {
  const auto second_input = [](const OnnxNode& node) {
    OnnxModel model = ModelOf({node}, {{"first", {0}}});
    model.inputs = {{"x", kOnnxFloat, {{"a", "b"}}}, {"z", kOnnxFloat, {{"c", "d"}}}};
    model.initializers.emplace("w", Tensor(kF32, {5, 7}));
    const Graph graph = ImportOnnx(model, {}).value();
    return ToString(graph[graph.inputs()[1]].type.shape);
  };
  EXPECT_EQ(second_input(NodeOf("y", "Add", {"x", "z"})), "[c, d]");
  EXPECT_EQ(second_input(NodeOf("y", "Squeeze", {"z", "first"})), "[1, d]");
  EXPECT_EQ(second_input(NodeOf("y", "Concat", {"x", "z"}, {{"axis", int64_t{1}}})), "[a, d]");
  EXPECT_EQ(second_input(NodeOf("y", "MatMul", {"x", "z"})), "[b, d]");
  EXPECT_EQ(second_input(NodeOf("y", "MatMul", {"z", "w"})), "[c, 5]");
}

}  // namespace
}  // namespace cinn_like
