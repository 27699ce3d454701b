#include <cinn_like/cinn_like_cpp.h>
#include <gmock/gmock.h>

#include <thread>

namespace cinn_like::api {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatEq;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr char kModel[] = "examples/c/softmax.pbtxt";

class CppApi : public ::testing::Test {
 protected:
  Tensor On(std::vector<float>& values) {
    return {values.data(), {CINN_LIKE_CPU, 0}, 2, {CINN_LIKE_FLOAT, 32, 1}, shape_};
  }

  int64_t shape_[2] = {1, 4};
  // The program is gone by the time that the session runs.
  const Session session_{Program::Compile(kModel, {"--dims=rows=1"}), {"--device=sim"}};
};

TEST_F(CppApi, ThreadsShareASessionAndKeepTheirOwnErrors) {
  std::vector<std::thread> threads;
  for (int hot = 0; hot < 4; ++hot) {
    threads.emplace_back([this, hot] {
      std::vector<float> x(4, -200), y(4), expected(4);
      x[hot] = expected[hot] = 1;
      for (int run = 0; run < 25; ++run) {
        session_.Run({On(x)}, {On(y)});
        EXPECT_THAT(y, ::testing::Pointwise(FloatEq(), expected));
        EXPECT_THAT(
            [&] { session_.Run(std::vector(hot + 2, On(x)), {On(y)}); },
            ThrowsMessage<Error>(HasSubstr("but " + std::to_string(hot + 2) + " are given")));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_F(CppApi, DescribesItsTensors) {
  const Program program = Program::Compile(kModel, {"--dims=rows=1"});
  EXPECT_STREQ(program.inputs().at(0).name, "x");
  EXPECT_STREQ(program.outputs().at(0).axes[1], "4");
  std::vector<float> none;
  EXPECT_THAT(session_.OutputShapes({FromDLPack(On(none))}), ElementsAre(ElementsAre(1, 4)));
}

TEST_F(CppApi, OneSessionServesEverySize) {
  const Program program = Program::Load("tests/runtime/fixtures/triple.cinn");
  EXPECT_EQ(program.inputs().at(0).shape[0], -1);
  EXPECT_STREQ(program.inputs().at(0).axes[0], "n");
  const Session session(program, {"--device=sim"});
  for (const int n : {12, 0, 1, 500}) {
    std::vector<float> x(n, 2), y(n);
    Tensor input = On(x), output = On(y);
    input.ndim = output.ndim = 1;
    shape_[0] = n;
    EXPECT_THAT(session.OutputShapes({input}), ElementsAre(ElementsAre(n)));
    session.Run({input}, {output});
    EXPECT_EQ(y, std::vector<float>(n, 6));
  }
}

TEST_F(CppApi, CompilesTextAndRunsItOnTheCallersWorkspace) {
  constexpr char kText[] = R"(version: 1
      input { name: "x" type: "float32[1, 4]" }
      node { name: "sums" op: "scan" args: "x" combiner: "sum" }
      node { name: "last_first" op: "slice" args: "sums" axis: 1 step: -1 }
      node { name: "y" op: "scan" args: "last_first" combiner: "sum" }
      output { name: "y" })";
  for (const char* device : {"--device=cpu", "--device=sim"}) {
    const Session session(Program::CompileBytes("sums.pbtxt", kText, {device}), {device});
    std::vector<float> x(4, 1), y(4);
    const int64_t bytes = session.WorkspaceBytes({On(x)});
    std::vector<char> workspace(bytes, -1);
    session.RunWithWorkspace({On(x)}, {On(y)}, nullptr, workspace.data(), bytes);
    session.Poll();
    EXPECT_THAT(y, ElementsAre(4, 7, 9, 10));
    EXPECT_THAT(
        [&] { session.RunWithWorkspace({On(x)}, {On(y)}, nullptr, workspace.data(), bytes - 1); },
        ThrowsMessage<Error>(HasSubstr("the workspace has")));
  }
}

TEST_F(CppApi, AnErrorCarriesItsStatus) {
  EXPECT_THAT([] { Program::Load("absent.cinn"); },
              ::testing::Throws<Error>(::testing::Property(&Error::status, CINN_LIKE_NOT_FOUND)));
}

}  // namespace
}  // namespace cinn_like::api
