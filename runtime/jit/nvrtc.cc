#include "runtime/jit/nvrtc.h"

#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <link.h>
#include <nvrtc.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "runtime/jit/toolkit.h"

namespace cinn_like {
namespace {

namespace fs = std::filesystem;

constexpr std::array kLibraryNames = {"libnvrtc.so.13", "libnvrtc.so.12"};

#define NVRTC_FUNCTIONS(X)     \
  X(nvrtcVersion)              \
  X(nvrtcGetErrorString)       \
  X(nvrtcGetNumSupportedArchs) \
  X(nvrtcGetSupportedArchs)    \
  X(nvrtcCreateProgram)        \
  X(nvrtcDestroyProgram)       \
  X(nvrtcCompileProgram)       \
  X(nvrtcGetProgramLogSize)    \
  X(nvrtcGetProgramLog)        \
  X(nvrtcGetPTXSize)           \
  X(nvrtcGetPTX)               \
  X(nvrtcGetCUBINSize)         \
  X(nvrtcGetCUBIN)

struct Library {
#define DECLARE(function) decltype(&::function) function = nullptr;
  NVRTC_FUNCTIONS(DECLARE)
#undef DECLARE
  int major = 0;
  int minor = 0;
  std::vector<int> archs;
};

std::optional<NvrtcFile> FileAt(const fs::path& path) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  struct stat info = {};
  if (error || stat(real.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) return std::nullopt;
  return NvrtcFile{real,
                   absl::StrCat(real.filename().string(), " ", info.st_size, " ", info.st_mtime)};
}

std::optional<NvrtcFile> FileIn(const fs::path& folder) {
  for (const char* name : kLibraryNames) {
    if (std::optional<NvrtcFile> file = FileAt(folder / name)) return file;
  }
  return std::nullopt;
}

// Asking starts neither the driver nor a card.
bool DriverIsOfCuda12() {
  void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  void* const function = driver != nullptr ? dlsym(driver, "cuDriverGetVersion") : nullptr;
  int version = 0;
  return function != nullptr &&
         reinterpret_cast<PFN_cuDriverGetVersion_v2020>(function)(&version) == CUDA_SUCCESS &&
         version / 1000 == 12;
}

// The first, unless that is too new for this machine's driver and a later one is not.
std::optional<NvrtcFile> InstalledFile() {
  std::optional<NvrtcFile> first, older;
  for (const fs::path& folder : ToolkitFolders()) {
    if (!first) first = FileIn(folder);
    if (!older) older = FileAt(folder / kLibraryNames.back());
  }
  return older && older->path != first->path && DriverIsOfCuda12() ? older : first;
}

absl::StatusOr<Library> Open(const fs::path& path) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("cannot load NVRTC: ", dlerror()));
  }
  Library library;
#define RESOLVE(function)                                                                \
  library.function = reinterpret_cast<decltype(&::function)>(dlsym(handle, #function));  \
  if (library.function == nullptr) {                                                     \
    return absl::FailedPreconditionError(                                                \
        absl::StrCat(path.string(), " is not NVRTC 12 or later: it has no " #function)); \
  }
  NVRTC_FUNCTIONS(RESOLVE)
#undef RESOLVE
  library.nvrtcVersion(&library.major, &library.minor);
  if (library.major < 12) {
    return absl::FailedPreconditionError(
        absl::StrCat("NVRTC ", library.major, ".", library.minor, " (", path.string(),
                     ") is too old: set CINN_LIKE_NVRTC to NVRTC 12 or later"));
  }
  int count = 0;
  library.nvrtcGetNumSupportedArchs(&count);
  library.archs.resize(count);
  library.nvrtcGetSupportedArchs(library.archs.data());

  // NVRTC opens this companion by its bare name, which outside the loader's path finds only what is
  // already loaded. If it is not here, that search may still succeed.
  const std::string builtins =
      absl::StrCat("libnvrtc-builtins.so.", library.major, ".", library.minor);
  dlopen((path.parent_path() / builtins).c_str(), RTLD_NOW | RTLD_LOCAL);
  return library;
}

// A library stays open for the life of the process.
absl::StatusOr<const Library*> OpenOnce(const std::string& path) {
  static std::mutex mutex;
  static auto* const kOpened = new std::map<std::string, Library>;
  const std::lock_guard lock(mutex);
  if (!kOpened->contains(path)) {
    ASSIGN_OR_RETURN(Library library, Open(path));
    kOpened->emplace(path, std::move(library));
  }
  return &kOpened->at(path);
}

// Fetches one of a program's results through its pair of functions.
std::string Fetch(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t*),
                  nvrtcResult (*get)(nvrtcProgram, char*)) {
  size_t size = 0;
  if (get_size(program, &size) != NVRTC_SUCCESS) return "";
  std::string bytes(size, '\0');
  return get(program, bytes.data()) == NVRTC_SUCCESS ? bytes : "";
}

std::string WithoutTerminator(std::string text) {
  while (!text.empty() && text.back() == '\0') text.pop_back();
  return text;
}

// The sum of the numbers that stand directly before `unit`, as in "8 bytes spill stores".
int64_t SumOf(absl::string_view unit, absl::string_view log) {
  int64_t sum = 0;
  for (size_t end = log.find(unit); end != log.npos; end = log.find(unit, end + 1)) {
    size_t begin = end;
    while (begin > 0 && absl::ascii_isdigit(log[begin - 1])) --begin;
    if (int64_t number = 0; absl::SimpleAtoi(log.substr(begin, end - begin), &number))
      sum += number;
  }
  return sum;
}

// ptxas reports on each entry point in turn, followed by the functions that it calls.
absl::Status ReadPtxasLog(absl::string_view log, const std::string& name, CompiledKernel* kernel) {
  if (absl::StrContains(log, "instructions are serialized"))
    absl::StrAppend(&kernel->ptx, kSerialisedNote);
  constexpr absl::string_view kHeading = "Compiling entry function '";
  const size_t begin = log.find(absl::StrCat(kHeading, name, "'"));
  if (begin == log.npos) return BadInput("its source has no extern \"C\" entry point of that name");
  const absl::string_view section = log.substr(begin, log.find(kHeading, begin + 1) - begin);
  kernel->registers = static_cast<int32_t>(SumOf(" registers", section));
  kernel->spill_bytes = SumOf(" bytes spill ", section);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<NvrtcFile> FindNvrtc() {
  if (const char* chosen = std::getenv("CINN_LIKE_NVRTC"); chosen != nullptr && *chosen != '\0') {
    if (std::optional<NvrtcFile> file = FileAt(chosen)) return *file;
    if (std::optional<NvrtcFile> file = FileIn(chosen)) return *file;
    return absl::NotFoundError(
        absl::StrCat("CINN_LIKE_NVRTC is '", chosen, "', but there is no NVRTC library there"));
  }
  if (std::optional<NvrtcFile> file = InstalledFile()) return *file;
  // Only the loader knows its own path, so this last resort does pay for loading the library.
  for (const char* name : kLibraryNames) {
    void* handle = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    link_map* object = nullptr;
    if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, &object) != 0) continue;
    if (std::optional<NvrtcFile> file = FileAt(object->l_name)) return *file;
  }
  return absl::NotFoundError(absl::StrCat(
      "NVRTC (", absl::StrJoin(kLibraryNames, " or "),
      ") was not found: run scripts/setup, install the CUDA Toolkit or for Python the package "
      "nvidia-cuda-nvrtc, or set CINN_LIKE_NVRTC to the library"));
}

std::vector<std::string> NvrtcOptions(int arch) {
  // sm_90a adds wgmma and runs on every sm_90 card. Contraction is off because the compiler forms
  // its own fused multiply-adds, so that a recomputed value has the same bits everywhere.
  return {absl::StrCat("--gpu-architecture=sm_", arch, arch == 90 ? "a" : ""), "--std=c++17",
          "--fmad=false", "--ptxas-options=-v",
          // Each kernel leaves most of the prelude unused.
          "--diag-suppress=177"};
}

absl::StatusOr<CompiledKernel> CompileWithNvrtc(const NvrtcFile& nvrtc, const std::string& name,
                                                const std::string& source, int arch) {
  ASSIGN_OR_RETURN(const Library* library, OpenOnce(nvrtc.path));
  // A card that is newer than NVRTC runs the code of an earlier one of its generation.
  int known = 0;
  for (const int each : library->archs) {
    if (each / 10 == arch / 10 && each <= arch) known = std::max(known, each);
  }
  if (known == 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        "NVRTC ", library->major, ".", library->minor, " (", nvrtc.path, ") cannot compile for sm_",
        arch, ", only for sm_", absl::StrJoin(library->archs, ", sm_"),
        ": set CINN_LIKE_NVRTC to a newer one"));
  }

  const std::vector<std::string> options = NvrtcOptions(known);
  std::vector<const char*> words;
  for (const std::string& option : options) words.push_back(option.c_str());
  // From 12.9 NVRTC shares the driver's cache, and on a hit there ptxas logs nothing.
  if (std::pair(library->major, library->minor) >= std::pair(12, 9)) words.push_back("--no-cache");

  nvrtcProgram program = nullptr;
  nvrtcResult result =
      library->nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const absl::Cleanup destroy = [&] { library->nvrtcDestroyProgram(&program); };
  if (result == NVRTC_SUCCESS) {
    result = library->nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data());
  }
  const std::string log = WithoutTerminator(
      Fetch(program, library->nvrtcGetProgramLogSize, library->nvrtcGetProgramLog));
  CompiledKernel kernel = {
      .ptx = WithoutTerminator(Fetch(program, library->nvrtcGetPTXSize, library->nvrtcGetPTX)),
      .binary = Fetch(program, library->nvrtcGetCUBINSize, library->nvrtcGetCUBIN)};
  if (result != NVRTC_SUCCESS || kernel.ptx.empty() || kernel.binary.empty()) {
    return absl::InternalError(absl::StrCat("kernel '", name, "' did not compile (",
                                            library->nvrtcGetErrorString(result), "):\n", log));
  }
  RETURN_IF_ERROR(Within(absl::StrCat("kernel '", name, "'"), ReadPtxasLog(log, name, &kernel)));
  return kernel;
}

}  // namespace cinn_like
