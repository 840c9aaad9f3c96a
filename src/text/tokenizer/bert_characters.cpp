#include "text/tokenizer/bert_characters.h"

#include <utf8proc.h>

#include <array>

#include "text/tokenizer/utf8.h"

namespace quern::tokenizer {
namespace {

constexpr auto kIdeographs = std::to_array<CodeRange>({
    {0x3400, 0x4DBF},
    {0x4E00, 0x9FFF},
    {0xF900, 0xFAFF},
    {0x20000, 0x2A6DF},
    {0x2A700, 0x2B81F},
    {0x2B920, 0x2CEAF},
    {0x2F800, 0x2FA1F},
});

/// The library takes its categories from Unicode 8. These ranges hold the format characters, marks
/// and punctuation added from then up to Unicode 17, and none that Unicode 8 had.
constexpr auto kAfterUnicode8 = std::to_array<CodeRange>({
    {0x61D, 0x61D},     {0x7FD, 0x7FD},     {0x890, 0x8E2},     {0x9FD, 0x9FE},
    {0xA76, 0xA76},     {0xAFA, 0xAFF},     {0xB55, 0xB55},     {0xC04, 0xC3C},
    {0xC77, 0xC77},     {0xC84, 0xC84},     {0xD00, 0xD00},     {0xD3B, 0xD3C},
    {0xD81, 0xD81},     {0xEBA, 0xEBA},     {0xECE, 0xECE},     {0x180F, 0x1886},
    {0x1ABF, 0x1AEB},   {0x1B4E, 0x1B4F},   {0x1B7D, 0x1B7F},   {0x1DF6, 0x1DFB},
    {0x2E43, 0x2E5D},   {0xA82C, 0xA82C},   {0xA8C5, 0xA8C5},   {0xA8FF, 0xA8FF},
    {0xA9BD, 0xA9BD},   {0x10D24, 0x10F89}, {0x11070, 0x11074}, {0x110C2, 0x110CD},
    {0x111CF, 0x111CF}, {0x1123E, 0x11241}, {0x1133B, 0x1133B}, {0x113BB, 0x1145E},
    {0x11660, 0x1166C}, {0x116B9, 0x116B9}, {0x1182F, 0x11FFF}, {0x12FF1, 0x1612F},
    {0x16D6D, 0x16F4F}, {0x16FE2, 0x16FE4}, {0x1CF00, 0x1CF46}, {0x1E000, 0x1E6F5},
    {0x1E944, 0x1E95F},
});

constexpr auto kAsciiClasses = [] {
  std::array<BertClass, 0x80> classes{};
  for (char32_t code = 0; code < classes.size(); ++code) {
    const bool letter = (code | 0x20) >= 'a' && (code | 0x20) <= 'z';
    if (code == ' ' || code == '\t' || code == '\n' || code == '\r') {
      classes[code] = BertClass::space;
    } else if (code < ' ' || code == 0x7F) {
      classes[code] = BertClass::control;
    } else if (!letter && (code < '0' || code > '9')) {
      classes[code] = BertClass::punctuation;
    }
  }
  return classes;
}();

BertClass class_by_category(char32_t code) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  if (category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO) {
    return BertClass::punctuation;
  }
  switch (category) {
    case UTF8PROC_CATEGORY_ZS:
    case UTF8PROC_CATEGORY_ZL:
    case UTF8PROC_CATEGORY_ZP: return BertClass::space;
    case UTF8PROC_CATEGORY_CC:
    case UTF8PROC_CATEGORY_CF:
    case UTF8PROC_CATEGORY_CO: return BertClass::control;
    case UTF8PROC_CATEGORY_MN: return BertClass::accent;
    default: return BertClass::other;
  }
}

}  // namespace

BertClass bert_class(char32_t code) {
  if (code < kAsciiClasses.size()) return kAsciiClasses[code];
  if (code == 0xFFFD) return BertClass::control;
  // These four have changed category since Unicode 8.
  if (code == 0x166D || code == 0x111C9) return BertClass::punctuation;
  if (code == 0x1734 || code == 0x1171E) return BertClass::accent;
  if (is_within(kIdeographs, code)) return BertClass::ideograph;
  return is_within(kAfterUnicode8, code) ? BertClass::other : class_by_category(code);
}

}  // namespace quern::tokenizer
