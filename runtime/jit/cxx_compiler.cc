#include "runtime/jit/cxx_compiler.h"

#include <elf.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "hlir/cancellation.h"
#include "hlir/fork_gate.h"
#include "runtime/system/files.h"
#include "runtime/system/temporary_folder.h"

namespace cinn_like {
namespace {

constexpr size_t kMostLogBytes = 4000;

std::optional<CxxCompiler> CompilerAt(const std::string& path) {
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode) || access(path.c_str(), X_OK) != 0)
    return std::nullopt;
  std::error_code ignored;
  return CxxCompiler{
      path, absl::StrCat(path, " ", std::filesystem::canonical(path, ignored).string(), " ",
                         info.st_size, " ", info.st_mtim.tv_sec)};
}

std::optional<CxxCompiler> CompilerNamed(const std::string& name) {
  if (name.find('/') != name.npos) return CompilerAt(name);
  const char* const folders = std::getenv("PATH");
  for (const absl::string_view folder :
       absl::StrSplit(folders != nullptr ? folders : "/usr/bin:/bin", ':', absl::SkipEmpty())) {
    if (auto found = CompilerAt(absl::StrCat(folder, "/", name))) return found;
  }
  return std::nullopt;
}

std::vector<char*> ListOf(std::vector<std::string>& words) {
  std::vector<char*> list;
  list.reserve(words.size() + 1);
  for (std::string& word : words) list.push_back(word.data());
  list.push_back(nullptr);
  return list;
}

// Gives the child's status, or 0 if the process ignores SIGCHLD: the output alone then decides.
int WaitForCompiler(pid_t child) {
  constexpr useconds_t kPollMicroseconds = 2000;
  const ForkAllowed allowed;
  int status = 0;
  while (true) {
    const pid_t ended = waitpid(child, &status, CancelFlag() != nullptr ? WNOHANG : 0);
    if (ended > 0 || (ended < 0 && errno != EINTR)) return status;
    if (IsCancelled()) kill(-child, SIGKILL);
    usleep(kPollMicroseconds);
  }
}

// Runs the program, with no shell. What it prints and its own temporary files go into `folder`.
absl::Status RunToEnd(std::vector<std::string> words, const TemporaryFolder& folder) {
  const std::string log = folder.PathOf("log");
  std::vector<std::string> variables = {"TMPDIR=" + folder.PathOf("")};
  for (char** variable = environ; variable != nullptr && *variable != nullptr; ++variable) {
    if (!absl::StartsWith(*variable, "TMPDIR=")) variables.emplace_back(*variable);
  }
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  // To cancel it is to end the programs that it has started too, so it leads a process group.
  // Otherwise it stays in ours, where the terminal's Ctrl-C reaches it.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (CancelFlag() != nullptr) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int error = posix_spawn(&child, words[0].c_str(), &files, &attributes, ListOf(words).data(),
                                ListOf(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return absl::UnknownError(std::generic_category().message(error));

  const int status = WaitForCompiler(child);
  Checkpoint();
  if (status == 0) return absl::OkStatus();
  const std::string printed = ReadFile(log).value_or("").substr(0, kMostLogBytes);
  return absl::UnknownError(
      absl::StrCat(WIFSIGNALED(status) ? absl::StrCat("it was ended by signal ", WTERMSIG(status))
                                       : absl::StrCat("it ended with status ", WEXITSTATUS(status)),
                   printed.empty() ? "" : ":\n", absl::StripTrailingAsciiWhitespace(printed)));
}

// An object that a full disk has cut short would stay in the cache, and crash whoever loads it.
bool IsWholeObjectFor(const Cpu& cpu, absl::string_view bytes) {
  Elf64_Ehdr header = {};
  if (bytes.size() < sizeof header) return false;
  std::memcpy(&header, bytes.data(), sizeof header);
  return std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
         header.e_machine == (cpu.is_arm() ? EM_AARCH64 : EM_X86_64) &&
         header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr) <= bytes.size();
}

// Gives the object that the compiler wrote. Fails with kUnknown if the compiler does.
absl::StatusOr<std::string> Run(const CxxCompiler& compiler, absl::string_view source,
                                const Cpu& cpu, const TemporaryFolder& folder,
                                std::vector<std::string> words) {
  const std::string input = folder.PathOf("kernel.cc"), output = folder.PathOf("kernel.so");
  RETURN_IF_ERROR(WriteFileAtomically(input, source, FileUse::kInternal));
  words.insert(words.begin(), {compiler.path, input, "-o", output});
  for (std::string& option : CxxOptions(cpu)) words.push_back(std::move(option));
  RETURN_IF_ERROR(RunToEnd(std::move(words), folder));
  std::string object = ReadFile(output).value_or("");
  if (IsWholeObjectFor(cpu, object)) return object;
  return absl::UnknownError("it made no shared object for that processor, or only part of one");
}

// The object file of a common part. A thread that needs one in the making waits for it.
absl::StatusOr<std::string> CommonObject(const CxxCompiler& compiler, const std::string& source,
                                         const Cpu& cpu) {
  struct Made {
    std::mutex mutex;
    std::string object;
  };
  static std::mutex mutex;
  static auto* const kAll = new std::map<std::string, Made>;
  Made* const made = [&] {
    const std::lock_guard lock(mutex);
    // The child of a fork starts afresh, since a thread that it lacks may hold an entry's lock.
    return &(*kAll)[absl::StrCat(ForkGeneration(), "\n", compiler.version, "\n", cpu.name(), "\n",
                                 source)];
  }();
  const std::unique_lock lock = [&] {
    const ForkAllowed allowed;
    return std::unique_lock(made->mutex);
  }();
  if (made->object.empty()) {
    ASSIGN_OR_RETURN(const TemporaryFolder folder, TemporaryFolder::Make());
    ASSIGN_OR_RETURN(made->object,
                     Run(compiler, source, cpu, folder, {"-c", "-DCINN_LIKE_LINKAGE="}));
  }
  return made->object;
}

// Fails with kUnknown if the compiler does.
absl::StatusOr<std::string> Build(const CxxCompiler& compiler, absl::string_view source,
                                  const Cpu& cpu) {
  constexpr absl::string_view kCommon = "\nCINN_LIKE_COMMON_";
  ASSIGN_OR_RETURN(const TemporaryFolder folder, TemporaryFolder::Make());
  std::vector<std::string> words = {"-DCINN_LIKE_LINKAGE=extern"};
  const size_t first = source.find(kCommon);
  for (size_t at = first; at != source.npos; at = source.find(kCommon, at + 1)) {
    const absl::string_view line = source.substr(at, source.find('\n', at + 1) - at);
    ASSIGN_OR_RETURN(
        const std::string object,
        CommonObject(compiler, absl::StrCat(source.substr(0, first), line, "\n"), cpu));
    words.push_back(folder.PathOf(absl::StrCat("common", words.size(), ".o")));
    RETURN_IF_ERROR(WriteFileAtomically(words.back(), object, FileUse::kInternal));
  }
  return Run(compiler, source, cpu, folder, std::move(words));
}

}  // namespace

absl::StatusOr<CxxCompiler> FindCxxCompiler(const Cpu& cpu) {
  if (const char* named = std::getenv("CINN_LIKE_CXX"); named != nullptr && named[0] != '\0') {
    if (auto found = CompilerNamed(named)) return *std::move(found);
    return absl::NotFoundError(
        absl::StrCat("CINN_LIKE_CXX is '", named, "', which is not a program that can be run"));
  }
  std::vector<std::string> names = {"g++", "clang++", "c++"};
  if (cpu.is_arm() != HostHas(Cpu::kNeon))
    names = {cpu.is_arm() ? "aarch64-linux-gnu-g++" : "x86_64-linux-gnu-g++"};
  for (const std::string& name : names) {
    if (auto found = CompilerNamed(name)) return *std::move(found);
  }
  return absl::NotFoundError(
      absl::StrCat("compiling for ", cpu.name(), " needs a C++ compiler, and the PATH has no ",
                   absl::StrJoin(names, " or "), ": install one, or name it in CINN_LIKE_CXX"));
}

std::vector<std::string> CxxOptions(const Cpu& cpu) {
  std::vector<std::string> options = {
      "-std=c++17", "-O2", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing",
      "-fno-exceptions", "-fno-stack-protector", "-w", "-pipe", "-fPIC", "-shared", "-s",
      // What a kernel calls of libc and libm is found when it is loaded. That saves the linker
      // most of its time, and ties the object to no version of them.
      "-nostdlib", "-lgcc"};
  const std::vector<std::string>& own = InstructionSets()[cpu.isa].options;
  options.insert(options.begin(), own.begin(), own.end());
  return options;
}

absl::StatusOr<std::string> CompileWithCxx(const CxxCompiler& compiler, const std::string& name,
                                           const std::string& source, const Cpu& cpu) {
  absl::StatusOr<std::string> object = Build(compiler, source, cpu);
  if (!absl::IsUnknown(object.status())) return object;
  // A source with nothing in it tells a compiler that cannot serve from a fault in the kernel.
  if (const absl::Status empty = Build(compiler, "", cpu).status(); !empty.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        compiler.path, " cannot make code for ", cpu.name(),
        " (CINN_LIKE_CXX may name g++ 11, clang++ 14 or a later one): ", empty.message()));
  }
  return absl::InternalError(
      absl::StrCat(compiler.path, " failed on kernel '", name, "': ", object.status().message()));
}

}  // namespace cinn_like
