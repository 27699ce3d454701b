// Runs programs as custom calls of XLA, on its buffers and its stream.
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cinn_like/api/boundary.h"
#include "cinn_like/api/program.h"
#include "cinn_like/api/xla_ffi.h"

namespace cinn_like::xla {
namespace {

// A program that calls may name. XLA's executables may do so until the process ends.
class Callee {
 public:
  Callee(const cinn_like_program& program, std::vector<std::string> flags)
      : program_(program.programs), flags_(std::move(flags)) {}

  // `gpu` is negative for tensors on the host.
  cinn_like_status Run(const CallFrame& frame, int gpu, void* stream) {
    cinn_like_session* session = nullptr;
    if (const cinn_like_status opened = Open(gpu, session); opened != CINN_LIKE_OK) return opened;
    const cinn_like_device device = {gpu < 0 ? CINN_LIKE_CPU : CINN_LIKE_CUDA, std::max(gpu, 0)};
    const auto described = [&](const Buffers& given, const auto& specs) {
      std::vector<cinn_like_tensor> tensors;
      for (int i = 0; i < given.count && i < specs.size(); ++i) {
        const Buffer& buffer = *given.buffers[i];
        tensors.push_back({buffer.data, device, static_cast<int32_t>(buffer.rank),
                           specs[i].exposed.dtype, buffer.dims});
      }
      return tensors;
    };
    const auto inputs = described(frame.operands, program_.inputs);
    const auto outputs = described(frame.results, program_.outputs);
    return cinn_like_run(session, inputs.data(), static_cast<int32_t>(inputs.size()),
                         outputs.data(), static_cast<int32_t>(outputs.size()), stream);
  }

 private:
  cinn_like_status Open(int gpu, cinn_like_session*& session) {
    const std::lock_guard lock(mutex_);
    cinn_like_session*& own = sessions_[gpu];
    cinn_like_status status = CINN_LIKE_OK;
    if (own == nullptr) {
      const std::string card = absl::StrCat("--device=cuda:", gpu);
      std::vector<const char*> flags;
      for (const std::string& flag : flags_) flags.push_back(flag.c_str());
      if (gpu >= 0) flags.push_back(card.c_str());
      flags.push_back(nullptr);
      status = cinn_like_session_create(&program_, flags.data(), &own);
    }
    session = own;
    return status;
  }

  const cinn_like_program program_;
  const std::vector<std::string> flags_;
  std::mutex mutex_;
  std::map<int, cinn_like_session*> sessions_;
};

struct Callees {
  static Callees& Get() {
    static auto* const kAll = new Callees;
    return *kAll;
  }

  std::mutex mutex;
  std::map<std::string, Callee, std::less<>> by_name;
};

Callee* CalleeOf(const Attributes& attributes) {
  if (attributes.count != 1 || attributes.kinds[0] != Attributes::kText) return nullptr;
  const Text& name = *static_cast<const Text*>(attributes.values[0]);
  Callees& all = Callees::Get();
  const std::lock_guard lock(all.mutex);
  const auto found = all.by_name.find(std::string_view(name.data, name.size));
  return found != all.by_name.end() ? &found->second : nullptr;
}

// Returns XLA's error, or null.
void* Handle(const CallFrame& frame, bool on_gpu) noexcept {
  if (frame.head.extension != nullptr && frame.head.extension->type == Extension::kMetadata) {
    Metadata& metadata = *reinterpret_cast<MetadataExtension*>(frame.head.extension)->metadata;
    metadata.version = {{sizeof(Version)}, 0, 3};
    metadata.traits = 0;
    return nullptr;
  }
  Question<void*> stream = {{sizeof(stream)}, frame.context, nullptr};
  Question<int32_t> gpu = {{sizeof(gpu)}, frame.context, -1};
  if (void* const error = on_gpu ? frame.api->get_stream(&stream) : nullptr) return error;
  if (void* const error = on_gpu ? frame.api->get_device(&gpu) : nullptr) return error;
  Callee* const callee = CalleeOf(frame.attributes);
  if (callee != nullptr && callee->Run(frame, gpu.answer, stream.answer) == CINN_LIKE_OK)
    return nullptr;
  ErrorRequest request = {{sizeof(request)},
                          callee != nullptr
                              ? cinn_like_last_error()
                              : "this process has not compiled that cinn_like program",
                          ErrorRequest::kInternal};
  return frame.api->create_error(&request);
}

}  // namespace
}  // namespace cinn_like::xla

cinn_like_status cinn_like_xla_register(const char* name, const cinn_like_program* program,
                                        const char* const* flags) {
  using cinn_like::boundary::Require;
  return cinn_like::boundary::Guard([&] {
    RETURN_IF_ERROR(Require("name", name));
    RETURN_IF_ERROR(Require("program", program));
    std::vector<std::string> words;
    for (; flags != nullptr && *flags != nullptr; ++flags) words.emplace_back(*flags);
    auto& [mutex, by_name] = cinn_like::xla::Callees::Get();
    const std::lock_guard lock(mutex);
    by_name.try_emplace(name, *program, std::move(words));
    return absl::OkStatus();
  });
}

void* cinn_like_xla_call_on_host(void* frame) {
  return cinn_like::xla::Handle(*static_cast<const cinn_like::xla::CallFrame*>(frame),
                                /*on_gpu=*/false);
}

void* cinn_like_xla_call_on_gpu(void* frame) {
  return cinn_like::xla::Handle(*static_cast<const cinn_like::xla::CallFrame*>(frame),
                                /*on_gpu=*/true);
}
