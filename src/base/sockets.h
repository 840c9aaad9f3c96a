// Sockets for outgoing connections, and the addresses that they lead to.
#pragma once

#include <cstdint>
#include <span>

struct sockaddr;  // NOLINT(readability-identifier-naming): the system's

namespace quern {

/// The 4 bytes of an IPv4 address or the 16 of an IPv6 one, in network order.
using IpAddress = std::span<const uint8_t>;

/// Points into `address`. Empty for any other family.
IpAddress ip_address_of(const sockaddr& address);

/// Whether it can belong to a host on the internet: not to this one or a private network, nor to a
/// link, a group or a reserved block. An IPv4 address within an IPv6 one is judged as itself.
bool is_public(IpAddress address);

/// A descriptor that child processes do not inherit, or -1.
int open_socket(int family, int type, int protocol);

}  // namespace quern
