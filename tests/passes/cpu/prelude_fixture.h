// Runs a test of the CPU's prelude for each instruction set that this processor has.
#pragma once

#include <ostream>

#include "gtest/gtest.h"
#include "hlir/target.h"
#include "tests/passes/cpu/probes.h"

namespace cinn_like {

namespace simd {
void ProbeSse2(Probes& probes);
void ProbeAvx2(Probes& probes);
void ProbeAvx512(Probes& probes);
void ProbeNeon(Probes& probes);
}  // namespace simd

struct ProbedSet {
  const char* name;
  Cpu::Isa isa;
  void (*probe)(Probes& probes);
};

inline void PrintTo(const ProbedSet& set, std::ostream* out) { *out << set.name; }

inline constexpr ProbedSet kProbedSets[] = {
#ifdef __x86_64__
    {"Sse2", Cpu::kSse2, simd::ProbeSse2},
    {"Avx2", Cpu::kAvx2, simd::ProbeAvx2},
    {"Avx512", Cpu::kAvx512, simd::ProbeAvx512},
#else
    {"Neon", Cpu::kNeon, simd::ProbeNeon},
#endif
};

class PreludeTest : public testing::TestWithParam<ProbedSet> {
 protected:
  void SetUp() override {
    if (!HostHas(GetParam().isa)) GTEST_SKIP() << "the processor lacks " << GetParam().name;
    GetParam().probe(probes_);
  }

  Probes probes_ = {};
};

#define FOR_EACH_INSTRUCTION_SET(suite)                             \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(kProbedSets), \
                           testing::PrintToStringParamName())

}  // namespace cinn_like
