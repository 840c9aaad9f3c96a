#include "engine/devices.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <numeric>
#include <optional>

#include "backends/cpu/backend.h"
#include "backends/reference/backend.h"
#include "backends/vulkan/module.h"
#include "base/error.h"
#include "base/gpu_drivers.h"
#include "base/system.h"

namespace quern {
namespace {

using vulkan::Offer;

// A device that may be tried.
struct Candidate {
  std::string name;
  std::function<std::unique_ptr<Backend>(const BackendOptions&)> open;
  bool present = true;  // so that its failure is worth telling
  bool software = false;
  std::string description;
  std::string driver;
};

void* module_symbol(const char* title, const char* file, const char* symbol) {
  const auto module = (binary_folder() / "../lib" / file).lexically_normal();
  if (!std::filesystem::exists(module)) {
    fail(Fault::unsupported, "this build has no {} backend ({} is missing)", title,
         module.string());
  }
  return load_symbol(module, symbol);
}

std::unique_ptr<Backend> open_cuda_backend(const BackendOptions& options) {
  void* entry = module_symbol("CUDA", "libquern-cuda.so", kBackendEntry);
  return std::unique_ptr<Backend>(reinterpret_cast<BackendEntry>(entry)(&options));
}

Candidate cuda_candidate() {
  return {"cuda", open_cuda_backend, has_nvidia_driver()};
}

Candidate cpu_candidate() {
  return {"cpu", [](const BackendOptions& options) { return open_cpu_backend(options); }};
}

Candidate vulkan_candidate(const vulkan::Module& module, const Offer& offer, int index) {
  const auto open = [=](const BackendOptions& options) {
    if (!offer.flaw.empty())
      fail(Fault::unsupported, "{} cannot be used: {}", offer.name, offer.flaw);
    return module.open(index, options);
  };
  const bool software = offer.kind == Offer::Kind::software;
  return {fmt::format("vulkan:{}", index), open, true, software, offer.name, offer.driver};
}

// The best first. When there are none, there is one that says why.
std::vector<Candidate> vulkan_candidates() {
  try {
    const auto& module = *static_cast<const vulkan::Module*>(
        module_symbol("Vulkan", "libquern-vulkan.so", vulkan::kModuleSymbol));
    const std::vector<Offer> offers = module.offers();
    if (offers.empty()) fail(Fault::unsupported, "the Vulkan drivers found no device");
    std::vector<int> order(offers.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(
        order, {}, [&](int index) { return std::pair(offers[index].kind, -offers[index].memory); });
    std::vector<Candidate> candidates;
    candidates.reserve(order.size());
    for (const int index : order)
      candidates.push_back(vulkan_candidate(module, offers[index], index));
    return candidates;
  } catch (const Error& error) {
    const auto open = [error](const BackendOptions&) -> std::unique_ptr<Backend> { throw error; };
    return {{"vulkan", open, has_render_driver()}};
  }
}

// Tries candidates in turn, and remembers why they failed.
class Search {
 public:
  Search(const BackendOptions& options, const std::function<void(std::string_view)>& notify)
      : options_(options), notify_(notify) {}

  std::unique_ptr<Backend> open(const Candidate& candidate) const {
    std::unique_ptr<Backend> backend = candidate.open(options_);
    if (notify_ && !reasons_.empty())
      notify_(fmt::format("using {}, and not {}", candidate.name, fmt::join(reasons_, "; nor ")));
    return backend;
  }

  std::unique_ptr<Backend> attempt(const Candidate& candidate) {
    try {
      return open(candidate);
    } catch (const Error& error) {
      if (!first_error_) first_error_ = error;
      if (candidate.present)
        reasons_.push_back(fmt::format("{}: {}", candidate.name, error.what()));
      return nullptr;
    }
  }

  [[noreturn]] void give_up() const { throw Error(*first_error_); }

 private:
  const BackendOptions& options_;
  const std::function<void(std::string_view)>& notify_;
  std::optional<Error> first_error_;
  std::vector<std::string> reasons_;
};

std::unique_ptr<Backend> open_fastest_backend(Search search) {
  if (auto backend = search.attempt(cuda_candidate())) return backend;
  for (const Candidate& candidate : vulkan_candidates()) {
    if (candidate.software) continue;
    if (auto backend = search.attempt(candidate)) return backend;
  }
  return search.open(cpu_candidate());
}

std::unique_ptr<Backend> open_best_vulkan_backend(Search search) {
  for (const Candidate& candidate : vulkan_candidates()) {
    if (auto backend = search.attempt(candidate)) return backend;
  }
  search.give_up();
}

std::unique_ptr<Backend> open_named_vulkan_backend(std::string_view name,
                                                   const BackendOptions& options) {
  for (const Candidate& candidate : vulkan_candidates()) {
    if (candidate.name == name || candidate.name == "vulkan") return candidate.open(options);
  }
  fail(Fault::unsupported, "there is no device {}: `quern devices` lists those that there are",
       name);
}

FoundDevice examine(const Candidate& candidate) {
  FoundDevice found{candidate.name, candidate.description, candidate.driver};
  try {
    const std::unique_ptr<Backend> backend = candidate.open({});
    found.description = backend->description();
    found.free_memory = backend->available_memory();
    found.usable = true;
    if (candidate.software) found.reason = "it is software, and far slower than the CPU backend";
  } catch (const Error& error) {
    found.reason = error.what();
  }
  return found;
}

}  // namespace

std::vector<FoundDevice> find_devices() {
  std::vector<FoundDevice> devices{examine(cuda_candidate())};
  std::ranges::transform(vulkan_candidates(), std::back_inserter(devices), examine);
  devices.push_back(examine(cpu_candidate()));
  const FoundDevice* chosen = nullptr;
  for (FoundDevice& device : devices) {
    if (!device.reason.empty()) continue;
    device.chosen = chosen == nullptr;
    if (device.chosen) {
      chosen = &device;
    } else {
      device.reason = fmt::format("{} comes first", chosen->name);
    }
  }
  return devices;
}

bool is_device_name(std::string_view name) {
  constexpr std::string_view kNumbered = "vulkan:";
  if (name.starts_with(kNumbered) && name.size() > kNumbered.size())
    return name.find_first_not_of("0123456789", kNumbered.size()) == std::string_view::npos;
  return name == "auto" || name == "cpu" || name == "cuda" || name == "vulkan" ||
         name == "reference";
}

void check_device_name(std::string_view name) {
  if (is_device_name(name)) return;
  fail(Fault::usage, "unknown device '{}': expected auto, cpu, cuda, vulkan, vulkan:N or reference",
       name);
}

std::unique_ptr<Backend> open_backend(std::string_view name, const BackendOptions& options,
                                      const std::function<void(std::string_view)>& notify) {
  check_device_name(name);
  if (name == "auto") return open_fastest_backend({options, notify});
  if (name == "cuda") return open_cuda_backend(options);
  if (name == "cpu") return open_cpu_backend(options);
  if (name == "reference") return open_reference_backend(options);
  if (name == "vulkan") return open_best_vulkan_backend({options, notify});
  return open_named_vulkan_backend(name, options);
}

}  // namespace quern
