#include "runtime/jit/jit.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <future>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"
#include "hlir/cancellation.h"
#include "hlir/fork_gate.h"
#include "proto/program.pb.h"
#include "runtime/jit/cxx_compiler.h"
#include "runtime/jit/kernel_cache.h"
#include "runtime/jit/nvrtc.h"
#include "runtime/program/program_check.h"
#include "runtime/system/cores.h"

namespace cinn_like {
namespace {

// Runs task(0) to task(count - 1), starting no more once one has failed. Tasks start in order, so
// the error returned is that of the first to fail whatever the timing.
absl::Status RunInParallel(int count, int threads, absl::FunctionRef<absl::Status(int)> task) {
  std::vector<absl::Status> results(count);
  std::atomic<int> next = 0;
  const auto work = [&, flag = CancelFlag()] {
    const ForkDeferred deferred;
    SetCancelFlag(flag);
    for (int index = next++; index < count; index = next++) {
      Checkpoint();
      results[index] = task(index);
      if (!results[index].ok()) next = count;
    }
  };
  // This thread waits for the others, and those may be waiting for a fork.
  const ForkAllowed allowed;
  // A future hands on an exception, such as for want of memory, and does without a thread if the
  // system has none to give.
  std::vector<std::future<void>> others;
  for (int i = 1; i < std::min(threads, count); ++i) others.push_back(std::async(work));
  work();
  for (std::future<void>& other : others) other.get();
  for (const absl::Status& result : results) RETURN_IF_ERROR(result);
  return absl::OkStatus();
}

struct Compiler {
  // All that decides a kernel's code, beside its source.
  std::string identity;
  std::function<absl::StatusOr<CompiledKernel>(const proto::Kernel&)> compile;
};

absl::StatusOr<Compiler> CompilerFor(const Target& target) {
  if (const std::optional<Cpu> cpu = target.cpu) {
    ASSIGN_OR_RETURN(const CxxCompiler cxx, FindCxxCompiler(*cpu));
    return Compiler{absl::StrCat(cxx.version, "\n", absl::StrJoin(CxxOptions(*cpu), " ")),
                    [=](const proto::Kernel& kernel) -> absl::StatusOr<CompiledKernel> {
                      ASSIGN_OR_RETURN(std::string object,
                                       CompileWithCxx(cxx, kernel.name(), kernel.source(), *cpu));
                      return CompiledKernel{.cubin = std::move(object)};
                    }};
  }
  ASSIGN_OR_RETURN(const NvrtcFile nvrtc, FindNvrtc());
  return Compiler{absl::StrCat(nvrtc.version, "\n", absl::StrJoin(NvrtcOptions(target.arch), " ")),
                  [nvrtc, arch = target.arch](const proto::Kernel& kernel) {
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
  ASSIGN_OR_RETURN(const Compiler compiler, CompilerFor(target));
  const KernelCache cache(options.cache_dir);

  auto& kernels = *program->mutable_kernels();
  const int cores = UsableCores();
  std::mutex mutex;
  int done = 0;
  return RunInParallel(kernels.size(), options.threads > 0 ? options.threads : cores, [&](int i) {
    proto::Kernel& kernel = kernels[i];
    const std::string key =
        absl::StrCat(compiler.identity, "\n", kernel.name(), "\n", kernel.source());
    std::optional<CompiledKernel> compiled = cache.Find(key);
    if (!compiled) {
      ASSIGN_OR_RETURN(compiled, compiler.compile(kernel));
      cache.Store(key, *compiled);
    }
    kernel.set_ptx(std::move(compiled->ptx));
    kernel.set_cubin(std::move(compiled->cubin));
    kernel.set_registers(compiled->registers);
    kernel.set_spill_bytes(compiled->spill_bytes);
    const std::lock_guard lock(mutex);
    if (options.progress) options.progress(++done, kernels.size());
    return absl::OkStatus();
  });
}

}  // namespace cinn_like
