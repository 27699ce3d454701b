#include "runtime/jit/jit.h"

#include <cstdlib>
#include <mutex>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "hlir/parallel.h"
#include "proto/program.pb.h"
#include "runtime/jit/cxx_compiler.h"
#include "runtime/jit/kernel_cache.h"
#include "runtime/jit/nvrtc.h"
#include "runtime/program/program_check.h"

namespace cinn_like {
namespace {

struct Compiler {
  // All that decides a kernel's code, beside its source.
  std::string identity;
  std::function<absl::StatusOr<CompiledKernel>(const proto::Kernel&)> compile;
};

absl::StatusOr<Compiler> CompilerFor(const Cpu& cpu) {
  ASSIGN_OR_RETURN(const CxxCompiler cxx, FindCxxCompiler(cpu));
  return Compiler{absl::StrCat(cxx.version, "\n", absl::StrJoin(CxxOptions(cpu), " ")),
                  [=](const proto::Kernel& kernel) -> absl::StatusOr<CompiledKernel> {
                    ASSIGN_OR_RETURN(std::string object,
                                     CompileWithCxx(cxx, kernel.name(), kernel.source(), cpu));
                    return CompiledKernel{.binary = std::move(object)};
                  }};
}

absl::StatusOr<Compiler> CompilerFor(const Gpu& gpu) {
  ASSIGN_OR_RETURN(const NvrtcFile nvrtc, FindNvrtc());
  return Compiler{absl::StrCat(nvrtc.version, "\n", absl::StrJoin(NvrtcOptions(gpu.arch), " ")),
                  [nvrtc, arch = gpu.arch](const proto::Kernel& kernel) {
                    return CompileWithNvrtc(nvrtc, kernel.name(), kernel.source(), arch);
                  }};
}

}  // namespace

std::string DefaultCacheDir() {
  // The XDG specification says to ignore a relative path.
  for (const auto& [variable, below] : {std::pair("XDG_CACHE_HOME", ""), {"HOME", "/.cache"}}) {
    const char* base = std::getenv(variable);
    if (base != nullptr && base[0] == '/') return absl::StrCat(base, below, "/cinn_like");
  }
  return "";
}

absl::Status CompileKernels(const JitOptions& options, proto::Program* program) {
  ASSIGN_OR_RETURN(const Target target, ParseTarget(program->target()));
  if (program->kernels().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Compiler compiler,
                   std::visit([](const auto& kind) { return CompilerFor(kind); }, target));
  const KernelCache cache(options.cache_dir);

  auto& kernels = *program->mutable_kernels();
  std::mutex mutex;
  int done = 0;
  return InterruptibleParallelFor(kernels.size(), options.threads, [&](int64_t i, int /*worker*/) {
    proto::Kernel& kernel = kernels[static_cast<int>(i)];
    const std::string key =
        absl::StrCat(compiler.identity, "\n", kernel.name(), "\n", kernel.source());
    std::optional<CompiledKernel> compiled = cache.Find(key);
    if (!compiled) {
      ASSIGN_OR_RETURN(compiled, compiler.compile(kernel));
      cache.Store(key, *compiled);
    }
    kernel.set_ptx(std::move(compiled->ptx));
    kernel.set_binary(std::move(compiled->binary));
    kernel.set_registers(compiled->registers);
    kernel.set_spill_bytes(compiled->spill_bytes);
    const std::lock_guard lock(mutex);
    if (options.progress) options.progress(++done, kernels.size());
    return absl::OkStatus();
  });
}

bool IsSerialised(const proto::Kernel& kernel) {
  return absl::EndsWith(kernel.ptx(), kSerialisedNote);
}

}  // namespace cinn_like
