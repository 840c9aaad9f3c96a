// The fields that several routes share.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/service/requests.h"
#include "server/api/fields.h"

namespace quern::api {

constexpr int kMostSamples = 128;
constexpr int kMostAlternatives = 20;
constexpr float kHottest = 2;

/// The model, the sampling fields, `logit_bias` and `ignore_eos`: all but the prompt and the
/// limits.
GenerationRequest read_sampling(const Field& body);

/// A limit beyond what an int holds is as good as none.
std::optional<int> read_max_tokens(const Field& limit, int least = 1);
/// One string or a list.
std::vector<std::string> read_stop_strings(const Field& stop);
/// The level that is nearest to an effort.
std::optional<Reasoning> read_effort(const Field& effort);
Detail read_detail(const Field& detail);
/// `format` has the type, and `details` the schema, its name, its description and `strict`.
std::optional<ResponseFormat> read_response_format(const Field& format, const Field& details);

std::vector<TokenId> read_token_ids(const Field& list);

/// The entries of a field that is a string, a list of ids, or a list of either.
std::vector<Field> texts_or_ids(const Field& field, int most);

/// Fails if any of these members, which would change the answer, is given.
void refuse_any_of(const Field& object, std::initializer_list<std::string_view> keys);
/// The same for a flag, which may be false.
void refuse_if_set(const Field& flag);

}  // namespace quern::api
