#include <array>

#include "hlir/target.h"

namespace cinn_like {

std::string Cpu::name() const {
  constexpr std::array kNames = {"cpu_sse2", "cpu_avx2", "cpu_avx512", "cpu_neon"};
  return kNames[isa];
}

Cpu CpuTarget(Cpu::Isa isa) {
  constexpr std::array<Cpu, 4> kSets = {
      {{Cpu::kSse2, 4, 16}, {Cpu::kAvx2, 8, 16}, {Cpu::kAvx512, 16, 32}, {Cpu::kNeon, 4, 32}}};
  return kSets[isa];
}

bool HostHas(Cpu::Isa isa) {
#ifdef __x86_64__
  if (isa == Cpu::kAvx512) return __builtin_cpu_supports("x86-64-v4") != 0;
  if (isa == Cpu::kAvx2) return __builtin_cpu_supports("x86-64-v3") != 0;
  return isa == Cpu::kSse2;
#else
  return isa == Cpu::kNeon;
#endif
}

Cpu HostCpu() {
  for (Cpu::Isa isa : {Cpu::kAvx512, Cpu::kAvx2, Cpu::kSse2}) {
    if (HostHas(isa)) return CpuTarget(isa);
  }
  return CpuTarget(Cpu::kNeon);
}

}  // namespace cinn_like
