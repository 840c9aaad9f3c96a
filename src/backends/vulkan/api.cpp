#include "backends/vulkan/api.h"

#include <algorithm>
#include <string_view>

#include "base/error.h"
#include "base/system.h"

namespace quern::vulkan {
namespace {

#ifdef __APPLE__
constexpr const char* kLoader = "libvulkan.1.dylib";
#else
constexpr const char* kLoader = "libvulkan.so.1";
#endif

PFN_vkGetInstanceProcAddr open_loader() {
  try {
    return reinterpret_cast<PFN_vkGetInstanceProcAddr>(
        load_symbol(kLoader, "vkGetInstanceProcAddr"));
  } catch (const Error&) {
    fail(Fault::unsupported,
         "found no Vulkan loader ({}): install it with your GPU's Vulkan driver", kLoader);
  }
}

VkInstance create_instance(PFN_vkGetInstanceProcAddr find) {
  const auto list_extensions = reinterpret_cast<PFN_vkEnumerateInstanceExtensionProperties>(
      find(nullptr, "vkEnumerateInstanceExtensionProperties"));
  const auto create = reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"));

  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pApplicationName = "quern",
                                      .apiVersion = Api::kNewestVersion};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .pApplicationInfo = &application};
  // Without this, the loader hides drivers such as MoltenVK.
  const char* portability = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
  if (std::ranges::any_of(enumerate(VkExtensionProperties{}, list_extensions, nullptr),
                          [&](const VkExtensionProperties& each) {
                            return std::string_view(each.extensionName) == portability;
                          })) {
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &portability;
  }
  VkInstance instance = nullptr;
  const VkResult result = create(&info, nullptr, &instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
    fail(Fault::unsupported, "found no Vulkan driver: install the one for your GPU");
  check(result, "start");
  return instance;
}

Api start() {
  Api api{.GetInstanceProcAddr = open_loader()};
  api.instance = create_instance(api.GetInstanceProcAddr);
#define QUERN_FIND(name) \
  api.name = reinterpret_cast<PFN_vk##name>(api.GetInstanceProcAddr(api.instance, "vk" #name));
  QUERN_VULKAN_FUNCTIONS(QUERN_FIND)
#undef QUERN_FIND
  if (api.WaitSemaphores == nullptr)
    fail(Fault::unsupported, "the Vulkan loader is older than version 1.2: update it");
  return api;
}

}  // namespace

const Api& vk() {
  static const Api api = start();
  return api;
}

void check(VkResult result, const char* action) {
  switch (result) {
    case VK_SUCCESS: return;
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      fail(Fault::out_of_memory,
           "the GPU has no memory left to {}: close other programs, or set a lower --memory",
           action);
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      fail(Fault::out_of_memory, "the host has no memory left for Vulkan to {}", action);
    case VK_ERROR_DEVICE_LOST:
      fail(Fault::device,
           "the GPU was lost when asked to {}: its driver has reset or removed it; run again, or "
           "use --device cpu",
           action);
    default:
      fail(Fault::device, "the Vulkan driver failed to {} (VkResult {})", action,
           static_cast<int>(result));
  }
}

}  // namespace quern::vulkan
