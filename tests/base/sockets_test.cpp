#include "base/sockets.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>

#include <array>

namespace quern::testing {
namespace {

bool spells_public(const char* text) {
  std::array<uint8_t, 16> bytes{};
  if (inet_pton(AF_INET, text, bytes.data()) == 1) return is_public(std::span(bytes).first(4));
  EXPECT_EQ(inet_pton(AF_INET6, text, bytes.data()), 1) << text;
  return is_public(bytes);
}

TEST(Addresses, OfThisHostAndOfClosedNetworksAreNotPublic) {
  for (const char* text : {"0.0.0.0",           "10.255.255.255",  "100.64.0.0", "100.127.255.255",
                           "127.9.9.9",         "169.254.0.1",     "172.16.0.0", "172.31.255.255",
                           "192.0.0.8",         "192.168.1.1",     "198.19.0.1", "203.0.113.1",
                           "224.0.0.1",         "255.255.255.255", "::",         "::1",
                           "fc00::1",           "fdff::1",         "fe80::1",    "ff02::1",
                           "2001::1",           "2001:db8::1",     "::10.0.0.1", "::ffff:127.0.0.1",
                           "64:ff9b::10.0.0.1", "2002:c0a8:101::"}) {
    EXPECT_FALSE(spells_public(text)) << text;
  }
  EXPECT_FALSE(is_public({}));
}

TEST(Addresses, JustOutsideThoseBlocksArePublic) {
  for (const char* text :
       {"9.255.255.255", "11.0.0.0", "100.63.255.255", "100.128.0.0", "128.0.0.0", "169.255.0.0",
        "172.15.255.255", "172.32.0.0", "192.169.0.0", "198.20.0.0", "223.255.255.255",
        "2001:200::", "2001:db9::", "::ffff:11.0.0.0", "64:ff9b::11.0.0.0", "2002:b00::"}) {
    EXPECT_TRUE(spells_public(text)) << text;
  }
}

}  // namespace
}  // namespace quern::testing
