// The structure of models and the mistakes in them. tests/cinn_like/onnx_ops_test.py checks what
// each op computes.
#include "hlir/readers/onnx/import.h"

#include <gmock/gmock.h>

#include <random>

#include "hlir/model_notes.h"
#include "hlir/readers/onnx/ops.h"
#include "tests/hlir/readers/onnx_nodes.h"

namespace cinn_like {
namespace {

using ::testing::HasSubstr;

TEST(OnnxImport, SortsNodesAndKeepsTheirNames) {
  const Graph graph =
      ImportOnnx(ModelOf({NodeOf("y", "Exp", {"a"}), NodeOf("a", "Neg", {"x"})}), {}).value();
  EXPECT_EQ(graph[1].name, "a");
  EXPECT_EQ(graph[2].name, "y");
}

TEST(OnnxImport, ALongChainInReverseNeedsNoStack) {
  std::vector<OnnxNode> nodes = {NodeOf("y", "Reshape", {"x", "s0"})};
  constexpr int kLength = 20'000;
  for (int i = 0; i < kLength; ++i) {
    nodes.push_back(NodeOf(absl::StrCat("s", i), "Neg", {absl::StrCat("s", i + 1)}));
  }
  EXPECT_EQ(Import(ModelOf(nodes, {{absl::StrCat("s", kLength), {-1}}})), "float32[6*batch]");
}

TEST(OnnxImport, SymbolsPassThroughViews) {
  const std::map<std::string, Ints> lists = {
      {"shape", {0, -1, 2}}, {"zero", {0}}, {"end", {kHighest}}};
  EXPECT_EQ(Import(ModelOf({NodeOf("a", "Slice", {"x", "zero", "end"}),
                            NodeOf("y", "Reshape", {"a", "shape"})},
                           lists)),
            "float32[batch, 3, 2]");
}

TEST(OnnxImport, UnnamedDimensionsAndRanksComeFromTheInputs) {
  OnnxModel model = ModelOf({NodeOf("y", "Neg", {"x"})});
  NamedTensors inputs = {{"x", Tensor(kF32, {2, 3})}};
  model.inputs[0].shape = std::vector<OnnxDeclaration::Extent>(2, std::string());
  EXPECT_EQ(Import(model, {.dims = {{"x_1", 5}}}), "float32[x_0, 5]");
  EXPECT_EQ(Import(model, {.inputs = &inputs}), "float32[2, 3]");
  model.inputs[0].shape.reset();
  EXPECT_EQ(Import(model, {.inputs = &inputs}), "float32[2, 3]");
  EXPECT_THAT(Import(model), HasSubstr("input 'x' has no declared shape"));
}

TEST(OnnxImport, AnInputThatDecidesAShapeBecomesAConstant) {
  OnnxModel model = ModelOf({NodeOf("s", "Neg", {"n"}), NodeOf("y", "Reshape", {"x", "s"})});
  model.inputs.push_back({"n", /*element_type=*/7, {{int64_t{2}}}});
  EXPECT_EQ(Import(model), "float32[y#1, y#2]");
  NamedTensors inputs = {{"n", Tensor(kI32, {2})}};
  EXPECT_THAT(Import(model, {.inputs = &inputs}), HasSubstr("input 'n' is given as int32[2]"));
  inputs = {{"n", List({1, -2})}};
  const absl::StatusOr<Graph> graph = ImportOnnx(model, {.inputs = &inputs});
  ASSERT_EQ(ResultOf(graph), "float32[3*batch, 2]");
  EXPECT_EQ(graph->inputs().size(), 1);
  EXPECT_TRUE(inputs.empty());
}

TEST(OnnxImport, AxesMustBeKnown) {
  OnnxModel model = ModelOf({NodeOf("a", "Expand", {"n", "n"}), NodeOf("s", "ReduceSum", {"a"}),
                             NodeOf("y", "Unsqueeze", {"x", "s"})},
                            {{"n", {int64_t{1} << 39}}});
  EXPECT_THAT(Import(model), HasSubstr("too large to evaluate"));
  model.initializers.clear();
  model.inputs.push_back({"n", /*element_type=*/7, {{int64_t{1}}}});
  model.nodes[0] = NodeOf("a", "Neg", {"n"});
  EXPECT_EQ(Import(model),
            "node 'y' (Unsqueeze): 's' must be known when the model is compiled, but it depends on "
            "the model's input 'n'; give its value with --inputs");
}

TEST(OnnxImport, OneMessageListsAllUnsupportedOps) {
  EXPECT_EQ(Import(ModelOf({NodeOf("a", "Unknown", {}), NodeOf("b", "com.example.Add", {}),
                            NodeOf("y", "Unknown", {})})),
            "these ops are not supported:\n  Unknown at 'a', 'y'\n  com.example.Add at 'b'\n"
            "You can give each as a graph or as your own function, with --ops.");
}

TEST(OnnxImport, AnOutputMustHaveItsDeclaredTypeButNotItsShape) {
  OnnxModel model = ModelOf({NodeOf("y", "Neg", {"x"})});
  const auto warnings = [&] { return ImportOnnx(model, {}).value().notes().warnings; };
  model.outputs[0] = {"y", kOnnxFloat, {{"any name", int64_t{6}}}};
  EXPECT_THAT(warnings(), ::testing::IsEmpty());
  model.outputs[0].shape->back() = 7;
  EXPECT_THAT(warnings(), ::testing::ElementsAre(HasSubstr("declared with the shape [?, 7]")));
  model.outputs[0].shape->pop_back();
  EXPECT_THAT(warnings(), ::testing::ElementsAre(HasSubstr("is computed as float32[batch, 6]")));
  model.outputs[0].element_type = 7;
  EXPECT_THAT(Import(model), HasSubstr("is declared as int64"));
}

TEST(OnnxImport, MistakesNameTheNodeAndTheCause) {
  const std::vector<std::pair<OnnxNode, std::string>> mistakes = {
      {NodeOf("y", "Neg", {"y"}), "depends on a cycle"},
      {NodeOf("y", "Neg", {"z"}), "nothing defines 'z'"},
      {NodeOf("x", "Neg", {"two"}), "'x' is defined twice"},
      {NodeOf("y", "Neg", {"x", "x"}), "has 2 inputs, but takes at most 1"},
      {NodeOf("y", "Add", {"x", ""}), "input 1 is missing"},
      {NodeOf("y", "Add", {"x", "two"}), "element types differ"},
      {NodeOf("y", "Concat", {"x"}), "needs the attribute 'axis'"},
      {NodeOf("y", "Softmax", {"x"}, {{"axis", 1.0}}), "attribute 'axis' has the wrong type"},
      {NodeOf("y", "ReduceSum", {"x"}, {{"axes", Ints{1}}}), "'axes' is not supported in opset 18"},
      {NodeOf("y", "Cast", {"x"}, {{"to", int64_t{8}}}), "element type string is not supported"},
      {NodeOf("y", "Split", {"x", "two"}, {{"axis", int64_t{1}}}), "cannot split axis 1"},
      {NodeOf("y", "Squeeze", {"x"}), "its rank depends on batch"},
  };
  for (const auto& [node, message] : mistakes) {
    const std::string error = Import(ModelOf({node}, {{"two", {2}}}));
    EXPECT_THAT(error, HasSubstr(absl::StrCat("node '", node.name, "' (", node.type, ")")));
    EXPECT_THAT(error, HasSubstr(message));
  }
}

TEST(OnnxImport, AnOldOpsetIsReadOnlyWhereItsOpsHaveNotChanged) {
  OnnxModel model = ModelOf({NodeOf("y", "Add", {"x", "x"})});
  model.opset = 6;
  EXPECT_EQ(Import(model), "float32[batch, 6]");
  model.nodes[0].attributes["broadcast"] = int64_t{1};
  EXPECT_THAT(Import(model), HasSubstr("'broadcast' is not supported in opset 6"));
}

TEST(OnnxImport, NonsenseGivesAGraphOrAnErrorThatNamesTheNode) {
  const Ints numbers = {0, 1, -1, 2, -2, 3, 6, kHighest, -kHighest - 1, int64_t{1} << 40};
  const std::vector<std::string> names = {"x", "x",      "image", "image", "kernel", "a",
                                          "b", "scalar", "real",  "shape", ""};
  // An op is built before the attributes that it does not know are refused.
  const std::vector<std::string> int_names = {
      "axis", "batch_dims", "block_size", "blocksize",   "ceil_mode", "group",
      "k",    "num_groups", "num_heads",  "q_num_heads", "size",      "to"};
  const std::vector<std::string> list_names = {"axes", "dilations", "kernel_shape", "output_shape",
                                               "pads", "perm",      "strides"};
  std::mt19937 random(1);
  const auto pick = [&](const auto& from) { return from[random() % from.size()]; };
  const auto list = [&] {
    Ints ints(pick(std::array{0, 1, 2, 2, 2, 3, 4, 4}));
    for (int64_t& number : ints) number = random() % 2 == 0 ? 1 : pick(numbers);
    return ints;
  };
  for (const OnnxOp& op : AllOnnxOps()) {
    for (int trial = 0; trial < 100; ++trial) {
      OnnxNode node = NodeOf("y", std::string(op.type), {});
      node.inputs.resize(random() % (std::min(op.most_inputs, 7) + 1));
      for (std::string& input : node.inputs) input = pick(names);
      for (const std::string& name : int_names) {
        if (random() % 2 == 0) node.attributes[name] = pick(numbers);
      }
      for (const std::string& name : list_names) {
        if (random() % 3 == 0) node.attributes[name] = list();
      }
      node.attributes["equation"] = pick(
          std::vector<std::string>{"", "ij,jk", "ii", "...i,...->i", "a...b..", "ab->abb", "->->"});
      OnnxModel model =
          ModelOf({NodeOf("shape", "Shape", {"x"}), node}, {{"a", list()}, {"b", list()}});
      model.inputs.push_back({"image", kOnnxFloat, {{"batch", int64_t{2}, int64_t{4}, "width"}}});
      model.initializers.emplace("kernel", Tensor(kF32, {2, 2, 1, 2}));
      model.initializers.emplace("real", Tensor::FromDoubles(kF32, {2}, {0.3, 2}));
      model.initializers.emplace("scalar", List({pick(numbers)}).Reshaped({}));
      model.opset = pick(Ints{9, 11, 13, 18, 24});
      const absl::StatusOr<Graph> graph = ImportOnnx(model, {});
      ASSERT_TRUE(graph.ok() || graph.status().message().substr(0, 8) == "node 'y'")
          << graph.status();
    }
  }
}

}  // namespace
}  // namespace cinn_like
