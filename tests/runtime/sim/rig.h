// Runs PTX, written in a test or kept as a fixture, on a simulator.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <fstream>
#include <numeric>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "runtime/sim/simulator.h"

namespace cinn_like {

MATCHER(Succeeds, "") { return arg.ok(); }

// The parts of the message, in order, may be separated by ".*".
MATCHER_P(FailsWith, pattern, "") {
  return !arg.ok() && testing::Value(std::string(arg.message()), testing::ContainsRegex(pattern));
}

inline std::string Fixture(const std::string& name, const std::string& extension = "ptx") {
  const std::ifstream file(absl::StrCat(SIM_FIXTURES "/", name, ".", extension), std::ios::binary);
  EXPECT_TRUE(file.good()) << name;
  return (std::ostringstream() << file.rdbuf()).str();
}

// A kernel "k" whose `body` starts on line 10. It finds its two pointers in %out and %in, its
// thread and block numbers in %t and %b, the addresses of its own word of `out` and of the shared
// array in %mine and %slot, and spare registers %p<4>, %h<4>, %r<8> and %d<4>.
inline std::string KernelWith(absl::string_view body, absl::string_view directives = "") {
  return absl::StrCat(R"(.version 9.0
      .target sm_80
      .address_size 64
      .visible .entry k(.param .u64 out, .param .u64 in) )",
                      directives, R"( {
      .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<8>, %t, %b, %i, %slot;
      .reg .b64 %d<4>, %out, %in, %mine; .shared .align 16 .b8 array[4096];
      ld.param.u64 %out, [out]; ld.param.u64 %in, [in]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x;
      mov.u32 %i, %ntid.x; mad.lo.u32 %i, %i, %b, %t; mad.wide.u32 %mine, %i, 4, %out;
      mov.u32 %slot, array; mad.lo.u32 %slot, %t, 4, %slot;
      )",
                      body, "\nret; }");
}

// The same values on every run.
template <typename T>
std::vector<T> RandomValues(size_t count, double low, double high, int seed = 1) {
  std::mt19937 generator(seed);
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(low + (high - low) * (generator() * 0x1p-32));
  return values;
}

inline KernelArgument Number(uint64_t bits) { return {.bits = bits}; }

class Rig {
 public:
  explicit Rig(SimulatorOptions options = {}, const Gpu& target = H100())
      : simulator_(target, options) {}

  Simulator& simulator() { return simulator_; }
  const LaunchCounters& counters() const { return simulator_.counters().at(0); }

  template <typename T>
  KernelArgument Output(size_t count, const std::string& name = "out") {
    const auto bytes = static_cast<int64_t>(count * sizeof(T));
    return {simulator_.Allocate(bytes).value(), bytes, true, name};
  }

  template <typename T>
  KernelArgument Updated(const std::vector<T>& values, const std::string& name = "out") {
    KernelArgument argument = Output<T>(values.size(), name);
    EXPECT_THAT(simulator_.Upload(argument.bits, values.data(), argument.extent), Succeeds());
    return argument;
  }

  template <typename T>
  KernelArgument Input(const std::vector<T>& values, const std::string& name = "in") {
    KernelArgument argument = Updated(values, name);
    argument.written = false;
    return argument;
  }

  template <typename T>
  std::vector<T> Read(const KernelArgument& argument) {
    std::vector<T> values(argument.extent / sizeof(T));
    EXPECT_THAT(simulator_.Download(values.data(), argument.bits, argument.extent), Succeeds());
    return values;
  }

  absl::Status Run(const std::string& ptx, const std::string& name, KernelLaunch launch) {
    ASSIGN_OR_RETURN(launch.kernel, simulator_.Load({name, ptx}));
    return simulator_.Launch({launch});
  }

  // Runs KernelWith(body). `out` has a zero word for each thread, and `in` the words 0 to 1023.
  absl::Status RunBody(absl::string_view body, int threads = 32, int blocks = 1) {
    std::vector<uint32_t> ramp(1024);
    std::iota(ramp.begin(), ramp.end(), 0);
    out_ = Updated(std::vector<uint32_t>(static_cast<size_t>(threads) * blocks));
    return Run(KernelWith(body), "k",
               {.grid = {blocks}, .block = {threads}, .arguments = {out_, Input(ramp)}});
  }
  std::vector<uint32_t> out() { return Read<uint32_t>(out_); }

 private:
  Simulator simulator_;
  KernelArgument out_;
};

}  // namespace cinn_like
