#include "base/sockets.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/subprocess.h"

namespace quern {
namespace {

constexpr size_t kV4Bytes = 4;
constexpr size_t kV6Bytes = 16;

struct Block {
  std::array<uint8_t, kV6Bytes> start;
  int bits = 0;

  bool holds(IpAddress address) const {
    for (int bit = 0; bit < bits; ++bit) {
      if (((address[bit / 8] ^ start[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
    }
    return true;
  }
};

constexpr Block kClosedV4[] = {
    {{0}, 8},              // this host
    {{10}, 8},             // private
    {{100, 64}, 10},       // behind a carrier's NAT
    {{127}, 8},            // loopback
    {{169, 254}, 16},      // link-local
    {{172, 16}, 12},       // private
    {{192, 0, 0}, 24},     // for protocols
    {{192, 0, 2}, 24},     // for documents
    {{192, 168}, 16},      // private
    {{198, 18}, 15},       // for benchmarks
    {{198, 51, 100}, 24},  // for documents
    {{203, 0, 113}, 24},   // for documents
    {{224}, 3},            // multicast, reserved and broadcast
};

constexpr Block kGlobalV6{{0x20}, 3};
constexpr Block kClosedV6[] = {
    {{0x20, 0x01}, 23},              // for protocols, Teredo's tunnels among them
    {{0x20, 0x01, 0x0D, 0xB8}, 32},  // for documents
    {{0x3F, 0xFF}, 20},              // for documents
};

// An IPv4 address follows each of these.
constexpr Block kWrappers[] = {
    {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF}, 96},  // mapped
    {{0, 0x64, 0xFF, 0x9B}, 96},                       // NAT64
    {{0x20, 0x02}, 16},                                // 6to4
};

bool any_holds(std::span<const Block> blocks, IpAddress address) {
  return std::ranges::any_of(blocks, [&](const Block& block) { return block.holds(address); });
}

}  // namespace

IpAddress ip_address_of(const sockaddr& address) {
  if (address.sa_family == AF_INET6) {
    return reinterpret_cast<const sockaddr_in6&>(address).sin6_addr.s6_addr;
  }
  if (address.sa_family != AF_INET) return {};
  const in_addr& number = reinterpret_cast<const sockaddr_in&>(address).sin_addr;
  return {reinterpret_cast<const uint8_t*>(&number), kV4Bytes};
}

bool is_public(IpAddress address) {
  if (address.size() == kV4Bytes) return !any_holds(kClosedV4, address);
  if (address.size() != kV6Bytes) return false;
  for (const Block& wrapper : kWrappers) {
    if (wrapper.holds(address)) return is_public(address.subspan(wrapper.bits / 8, kV4Bytes));
  }
  return kGlobalV6.holds(address) && !any_holds(kClosedV6, address);
}

int open_socket(int family, int type, int protocol) {
#ifdef __linux__
  return socket(family, type | SOCK_CLOEXEC, protocol);
#else
  const int descriptor = socket(family, type, protocol);
  if (descriptor >= 0) keep_from_subprocesses(descriptor);
  return descriptor;
#endif
}

}  // namespace quern
