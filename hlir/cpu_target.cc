#include <ranges>

#include "hlir/target.h"

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace cinn_like {

const std::vector<InstructionSet>& InstructionSets() {
  // clang-format off
  static const auto* const kSets = new std::vector<InstructionSet>{
      {{Cpu::kSse2, 4, 16}, "cpu_sse2", {"-march=x86-64"}, "x86-64"},
      {{Cpu::kAvx2, 8, 16}, "cpu_avx2", {"-march=x86-64-v3"}, "x86-64-v3 (AVX2, FMA, F16C and BMI2)"},
      {{Cpu::kAvx2Vnni, 8, 16, true}, "cpu_avx2_vnni", {"-march=x86-64-v3", "-mavxvnni"}, "x86-64-v3 with AVX-VNNI"},
      {{Cpu::kAvx512, 16, 32}, "cpu_avx512", {"-march=x86-64-v4"}, "x86-64-v4 (AVX-512 F, BW, CD, DQ and VL)"},
      {{Cpu::kAvx512Vnni, 16, 32, true}, "cpu_avx512_vnni", {"-march=x86-64-v4", "-mavx512vnni"}, "x86-64-v4 with AVX-512 VNNI"},
      {{Cpu::kAvx512Bf16, 16, 32, true, true}, "cpu_avx512_bf16", {"-march=x86-64-v4", "-mavx512vnni", "-mavx512bf16"}, "x86-64-v4 with AVX-512 VNNI and BF16"},
      {{Cpu::kNeon, 4, 32}, "cpu_neon", {"-march=armv8-a"}, "AArch64 with NEON"},
      {{Cpu::kNeonDot, 4, 32, true}, "cpu_neon_dot", {"-march=armv8.2-a+dotprod"}, "AArch64 with NEON's dot product"}};
  // clang-format on
  return *kSets;
}

std::string Cpu::name() const { return std::string(InstructionSets()[isa].name); }

Cpu CpuTarget(Cpu::Isa isa) { return InstructionSets()[isa].cpu; }

bool HostHas(Cpu::Isa isa) {
#ifdef __x86_64__
  if (isa == Cpu::kAvx512Bf16)
    return HostHas(Cpu::kAvx512Vnni) && __builtin_cpu_supports("avx512bf16") != 0;
  if (isa == Cpu::kAvx512Vnni)
    return HostHas(Cpu::kAvx512) && __builtin_cpu_supports("avx512vnni") != 0;
  if (isa == Cpu::kAvx512) return __builtin_cpu_supports("x86-64-v4") != 0;
  if (isa == Cpu::kAvx2Vnni) {
    unsigned features = 0, unused = 0;
    return HostHas(Cpu::kAvx2) &&
           __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) != 0 &&
           (features & bit_AVXVNNI) != 0;
  }
  if (isa == Cpu::kAvx2) return __builtin_cpu_supports("x86-64-v3") != 0;
  return isa == Cpu::kSse2;
#else
  return isa == Cpu::kNeon || (isa == Cpu::kNeonDot && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0);
#endif
}

Cpu HostCpu() {
  for (const InstructionSet& set : std::views::reverse(InstructionSets())) {
    if (HostHas(set.cpu.isa)) return set.cpu;
  }
  return {};
}

}  // namespace cinn_like
