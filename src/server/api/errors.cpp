#include "server/api/errors.h"

#include "engine/service/refusal.h"
#include "server/api/fields.h"

namespace quern::api {
namespace {

using http::HttpError;

HttpError by_reason(const Refusal& refusal) {
  switch (refusal.reason()) {
    case Refusal::Reason::unknown_model: return {404, refusal.what(), "model", "model_not_found"};
    case Refusal::Reason::queue_full: return {429, refusal.what()};
    case Refusal::Reason::model_failed: return {500, refusal.what()};
    default: return {503, refusal.what()};
  }
}

const char* param_of(BadPart::Part part, const http::Request& request) {
  switch (part) {
    case BadPart::Part::model: return "model";
    case BadPart::Part::logit_bias: return "logit_bias";
    case BadPart::Part::tools: return "tools";
    case BadPart::Part::size: return "size";
    case BadPart::Part::dimensions: return "dimensions";
    case BadPart::Part::task: return "prompt_name";
    case BadPart::Part::response_format: break;
  }
  return request.path == "/v1/responses" ? "text.format" : "response_format";
}

/// Anthropic's clients look for these words to decide on compacting a conversation.
HttpError too_long(std::string_view counts) {
  return {400, fmt::format("prompt is too long: {}", counts)};
}

bool is_unsupported(const std::exception_ptr& failure) try {
  std::rethrow_exception(failure);
} catch (const Error& error) {
  return error.fault() == Fault::unsupported;
} catch (const std::exception&) {
  return false;
}

}  // namespace

HttpError refusal_of(const std::exception_ptr& failure, const http::Request& request,
                     const std::string& subject) {
  const bool anthropic = http::dialect_of(request) == http::Dialect::anthropic;
  const HttpError plain = http::to_http_error(failure);
  std::string param = plain.status() == 400 ? subject : "";
  try {
    std::rethrow_exception(failure);
  } catch (const Refusal& refusal) {
    return by_reason(refusal);
  } catch (const ContextOverflow& overflow) {
    if (anthropic) {
      return too_long(fmt::format("{} tokens > {} maximum", overflow.tokens(), overflow.context()));
    }
  } catch (const BadPart& error) {
    param = param_of(error.part(), request);
  } catch (const FieldError& error) {
    param = error.param();
  } catch (const Error& error) {
    if (anthropic && error.fault() == Fault::context_overflow) return too_long(error.what());
  }
  return {plain.status(), plain.what(), param, plain.code()};
}

HttpError failure_of(const std::exception_ptr& failure) {
  const HttpError plain = http::to_http_error(failure);
  if (plain.status() == 503 || is_unsupported(failure)) return {plain.status(), plain.what()};
  return {500, plain.what()};
}

}  // namespace quern::api
