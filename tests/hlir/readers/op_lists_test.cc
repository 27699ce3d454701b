// The manual's lists of ops come from the readers' tables. With CINN_LIKE_UPDATE_DOCS set, these
// tests rewrite the lists instead of failing.
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "hlir/readers/graph/graph_ops.h"
#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

class OpLists : public testing::Test {
 protected:
  void SetUp() override {
    if (std::filesystem::exists("REVISION")) GTEST_SKIP() << "a GPU bundle has no manual";
  }

  static std::string Read(const std::string& path) {
    return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  }

  // The page has one generated part.
  static void ExpectCurrent(const std::string& path, const std::string& generated) {
    std::string page = Read(path);
    const size_t mark = page.find("<!-- generated");
    ASSERT_NE(mark, page.npos) << path;
    const size_t start = page.find('\n', mark) + 1;
    const size_t length = page.find("<!-- end -->", start) - start;
    const std::string table = absl::StrCat("\n", generated, "\n");
    if (std::getenv("CINN_LIKE_UPDATE_DOCS") != nullptr) {
      std::ofstream(path) << page.replace(start, length, table);
    } else {
      EXPECT_EQ(page.substr(start, length), table)
          << "set CINN_LIKE_UPDATE_DOCS to rewrite " << path;
    }
  }
};

TEST_F(OpLists, OfOnnxIsCurrent) {
  const std::pair<const char*, absl::Span<const OnnxOp>> families[] = {
      {"Elementwise", OnnxElementwiseOps()},
      {"Activations", OnnxActivationOps()},
      {"Quantization", OnnxQuantizeOps()},
      {"Rearranging", OnnxShapeOps()},
      {"Cutting and extending", OnnxSliceOps()},
      {"Indexing", OnnxIndexOps()},
      {"Reductions", OnnxReductionOps()},
      {"Norms", OnnxNormOps()},
      {"Losses", OnnxLossOps()},
      {"Matrix products", OnnxProductOps()},
      {"Transformers", OnnxAttentionOps()},
      {"Windows", OnnxWindowOps()},
      {"Resampling", OnnxResizeOps()},
      {"Grids", OnnxSamplingOps()},
      {"Control flow", OnnxControlOps()},
      {"Sequences", OnnxSequenceOps()},
      {"Recurrent", OnnxRecurrentOps()},
      {"Selecting", OnnxSelectionOps()},
      {"Detection", OnnxDetectionOps()},
      {"Signals", OnnxSignalOps()},
      {"Random", OnnxRandomOps()},
      {"ONNX Runtime's quantised", OnnxRuntimeQuantizedOps()},
      {"ONNX Runtime's fused", OnnxRuntimeFusedOps()},
      {"ONNX Runtime's attentions", OnnxRuntimeAttentionOps()},
      {"Sources", OnnxSourceOps()}};
  std::string table = "| family | ops |\n|---|---|\n";
  size_t count = 0;
  for (const auto& [family, ops] : families) {
    std::set<absl::string_view> names;
    for (const OnnxOp& op : ops) names.insert(op.type);
    absl::StrAppend(&table, "| ", family, " | ", absl::StrJoin(names, ", "), " |\n");
    count += names.size();
  }
  EXPECT_EQ(count, AllOnnxOps().size()) << "a family is missing here";
  ExpectCurrent("docs/onnx.md", table);
}

bool HasRowOfItsOwn(const ScalarOpInfo& info) {
  return info.rule == TypeRule::kCast || info.rule == TypeRule::kSelect;
}

TEST_F(OpLists, OfScalarOpsIsCurrent) {
  std::map<std::pair<int, std::string>, std::string> rows;
  for (const ScalarOpInfo& info : ScalarOps()) {
    if (HasRowOfItsOwn(info)) continue;
    std::vector<absl::string_view> types;
    for (const auto& [name, type] :
         {std::pair("floats", kF32), {"integers", kI32}, {"bools", kBool}}) {
      if (info.Spelling(type) != nullptr) types.emplace_back(info.only_int32 ? "`int32`" : name);
    }
    const std::string cells = absl::StrCat(absl::StrJoin(types, ", "), " | ",
                                           info.cuda.approximate != nullptr ? "approximate " : "");
    absl::StrAppend(&rows[{info.arity, cells}], "`", info.name, "` ");
  }
  std::string table = "| op | args | types | fields |\n|---|---|---|---|\n";
  for (const auto& [key, names] : rows)
    absl::StrAppend(&table, "| ", names, "| ", key.first, " | ", key.second, "|\n");
  ExpectCurrent("docs/graph_format.md", table);
}

TEST_F(OpLists, HaveARowWithTheFieldsOfEveryOtherGraphOp) {
  const std::vector<std::string> lines = absl::StrSplit(Read("docs/graph_format.md"), '\n');
  for (const GraphOp& op : AllGraphOps()) {
    const auto describes = [&](const std::string& line) {
      const std::vector<absl::string_view> cells = absl::StrSplit(line, '|');
      return cells.size() > 4 && absl::StrContains(cells[1], absl::StrCat("`", op.name, "`"));
    };
    const auto row = std::ranges::find_if(lines, describes);
    ASSERT_NE(row, lines.end()) << op.name;
    for (absl::string_view field : absl::StrSplit(op.required, ' ', absl::SkipEmpty()))
      EXPECT_TRUE(absl::StrContains(*row, absl::StrCat("**", field, "**")))
          << op.name << " needs " << field;
    for (absl::string_view field : absl::StrSplit(op.optional, ' ', absl::SkipEmpty()))
      EXPECT_TRUE(absl::StrContains(*row, field)) << op.name << " takes " << field;
  }
}

}  // namespace
}  // namespace cinn_like
