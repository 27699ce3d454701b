// NVRTC for the simulated GPU. A driver is handed only the cubin, and the simulator needs the PTX,
// so this appends the one to the other. The loader finds all other functions in the real library.
// MOCK_NVRTC_MAJOR makes it claim another version.
#include <dlfcn.h>
#include <nvrtc.h>

#include <cstdlib>

#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  size_t ptx_size = 0;
  nvrtcGetPTXSize(program, &ptx_size);
  const nvrtcResult result = REAL(nvrtcGetCUBINSize)(program, size);
  *size += ptx_size;
  return result;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  size_t size = 0;
  REAL(nvrtcGetCUBINSize)(program, &size);
  nvrtcGetPTX(program, cubin + size);
  return REAL(nvrtcGetCUBIN)(program, cubin);
}

nvrtcResult nvrtcVersion(int* major, int* minor) {
  const nvrtcResult result = REAL(nvrtcVersion)(major, minor);
  if (const char* const claimed = std::getenv("MOCK_NVRTC_MAJOR")) *major = std::atoi(claimed);
  return result;
}
