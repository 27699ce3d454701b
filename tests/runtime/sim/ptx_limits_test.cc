// PTX that would take the parser or the decoder more time or memory than its length warrants.
#include <gmock/gmock.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "runtime/sim/decoding/kernel_decoder.h"
#include "runtime/sim/decoding/ptx_parser.h"

namespace cinn_like::sim {
namespace {

using ::testing::HasSubstr;

std::string Answer(const std::string& ptx) {
  const absl::StatusOr<Module> module = ParsePtx(ptx);
  return (module.ok() ? DecodeKernel(*module, "k").status() : module.status()).ToString();
}

// The kernel calls f0, which calls f1 `calls` times, and so on.
std::string Calls(int levels, int calls) {
  std::string ptx = absl::StrCat(".entry k() { call f0; } .func f", levels - 1, "() {}");
  for (int level = 1; level < levels; ++level) {
    absl::StrAppend(&ptx, ".func f", level - 1, "() {");
    for (int i = 0; i < calls; ++i) absl::StrAppend(&ptx, "call f", level, ";");
    ptx += "}";
  }
  return ptx;
}

TEST(PtxLimits, Scopes) {
  const auto nested = [](int depth) {
    return ".entry k() " + std::string(depth, '{') + std::string(depth, '}');
  };
  EXPECT_EQ(Answer(nested(64)), "OK");
  EXPECT_THAT(Answer(nested(65)), HasSubstr("at most 64 levels of braces"));
}

TEST(PtxLimits, Calls) {
  EXPECT_EQ(Answer(Calls(64, 1)), "OK");
  EXPECT_THAT(Answer(Calls(65, 1)), HasSubstr("the limit of 64 levels"));
  EXPECT_THAT(Answer(Calls(12, 100)), HasSubstr("1048576 instructions and operands"));
}

}  // namespace
}  // namespace cinn_like::sim
