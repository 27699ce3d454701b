#include "runtime/cpu/shared_object.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <iterator>

#include "runtime/system/files.h"
#include "runtime/system/temporary_folder.h"

namespace cinn_like {
namespace {

constexpr int kMode = RTLD_NOW | RTLD_LOCAL;

// The loader takes a path that it has seen for the library that it found there, and descriptors'
// numbers recur. So each path spells a serial number, in steps that lead nowhere.
std::string FreshPathOf(int descriptor) {
  static std::atomic<uint64_t> serial = 0;
  // Its address differs between two copies of this code in one process.
  std::string path = "/proc/self/fd/";
  for (uint64_t bits : {reinterpret_cast<uint64_t>(&serial), ++serial}) {
    for (; bits != 0; bits /= 2) path += bits % 2 == 1 ? "./" : "/";
  }
  return absl::StrCat(path, descriptor);
}

void* OpenFromMemory(absl::string_view bytes) {
  const int file = memfd_create("cinn_like kernel", MFD_CLOEXEC);
  if (file < 0) return nullptr;
  const bool written = write(file, bytes.data(), bytes.size()) == std::ssize(bytes);
  void* const library = written ? dlopen(FreshPathOf(file).c_str(), kMode) : nullptr;
  close(file);
  return library;
}

// For a system with no /proc, or that runs no code from anonymous files.
absl::StatusOr<void*> OpenFromFile(absl::string_view bytes) {
  ASSIGN_OR_RETURN(const TemporaryFolder folder, TemporaryFolder::Make());
  const std::string path = folder.PathOf("kernel.so");
  RETURN_IF_ERROR(WriteFileAtomically(path, bytes, FileUse::kInternal));
  if (void* const library = dlopen(path.c_str(), kMode)) return library;
  return BadInput("its shared object cannot be loaded: ", dlerror());
}

}  // namespace

absl::StatusOr<LoadedKernel> LoadSharedObject(absl::string_view bytes, const std::string& entry) {
  // Kernels name no libraries, so libm must be in the global scope even if this code is not.
  [[maybe_unused]] static void* const kMath = dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
  void* library = OpenFromMemory(bytes);
  if (library == nullptr) {
    ASSIGN_OR_RETURN(library, OpenFromFile(bytes));
  }
  LoadedKernel kernel = {{library, dlclose},
                         reinterpret_cast<KernelEntry>(dlsym(library, entry.c_str()))};
  if (kernel.entry == nullptr) return BadInput("its shared object has no function '", entry, "'");
  return kernel;
}

}  // namespace cinn_like
