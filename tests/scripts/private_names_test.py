"""The lint must see the private names that a unity build would mix up."""

import runpy
from pathlib import Path

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts/private_names.py"))

SOURCE = """namespace cinn_like {
namespace {

namespace fs = std::filesystem;
using enum ScalarOp;
using ::testing::Each;
using Rows = std::vector<int>;
enum class Side { kLeft };
struct Pair {
  int Member();
};
int Pair::Member() { return 0; }
bool operator==(Pair a, Pair b);
// A comment(on this).
constexpr auto kTable = std::to_array<int>({1});
constexpr char kText[] = R"(
int InAString();
)";
std::map<int, std::function<void(int)>> handlers;
template <typename T>
const T& First(const T& a,
               const T& b) {}
TEST(Suite, Name) {}

}  // namespace

void Public() {}

}  // namespace cinn_like
"""


def test_it_finds_the_types_functions_and_variables_of_unnamed_namespaces():
    expected = {"Rows", "Side", "Pair", "kTable", "kText", "handlers", "First"}
    assert SCRIPT["private_names"](SOURCE) == expected


def test_overloads_clash_across_files_and_not_within_one(tmp_path):
    declarations = {
        "a.cc": "int Half(int x);\nint Twice(int x);\nfloat Twice(float x);",
        "b.cc": "double Half(double x);",
    }
    for name, text in declarations.items():
        (tmp_path / name).write_text(f"namespace {{\n{text}\n}}  // namespace\n")
    files = [tmp_path / name for name in declarations]
    assert SCRIPT["clashes"](files) == {"Half": files}
