#include "base/numeric.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/row_reader.h"

namespace quern {
namespace {

TEST(Numeric, HalvesHaveTheirStandardValues) {
  EXPECT_EQ(from_f16(0x3c00), 1.0F);
  EXPECT_EQ(from_f16(0xc000), -2.0F);
  EXPECT_EQ(from_f16(0x7bff), 65504.0F);
  EXPECT_EQ(from_f16(0x0001), 0x1p-24F);
  EXPECT_EQ(from_f16(0x7c00), INFINITY);
  EXPECT_TRUE(std::isnan(from_f16(0x7e00)));
  EXPECT_EQ(to_f16(65519.0F), 0x7bff);
  EXPECT_EQ(to_f16(65520.0F), 0x7c00);
}

TEST(Numeric, NarrowingRoundsToNearestAndTiesToEven) {
  const auto check = [](auto widen, auto narrow, int largest_finite) {
    for (int bits = 0; bits < largest_finite; ++bits) {
      const float tie = widen(bits) + (widen(bits + 1) - widen(bits)) / 2;
      ASSERT_EQ(narrow(widen(bits)), bits);
      ASSERT_EQ(narrow(-widen(bits)), bits | 0x8000);
      ASSERT_EQ(narrow(std::nextafter(tie, 0.0F)), bits);
      ASSERT_EQ(narrow(tie), bits + bits % 2);
      ASSERT_EQ(narrow(std::nextafter(tie, INFINITY)), bits + 1);
    }
    EXPECT_TRUE(std::isnan(widen(narrow(NAN))));
  };
  check(from_f16, to_f16, 0x7bff);
  check(from_bf16, to_bf16, 0x7f7f);
}

TEST(Numeric, ExponentBytesArePowersOfTwo) {
  for (int byte = -14; byte < 255; ++byte)
    EXPECT_EQ(from_exponent(byte), std::ldexp(1.0F, byte - 127));
}

}  // namespace
}  // namespace quern
