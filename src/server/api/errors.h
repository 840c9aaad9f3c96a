// The status, `param` and `code` of each failure.
#pragma once

#include <exception>
#include <string>

#include "server/http/error.h"

namespace quern::api {

/// For what is thrown before a job starts. `subject` is the `param` of a 400 that names none.
http::HttpError refusal_of(const std::exception_ptr& failure, const http::Request& request,
                           const std::string& subject);

/// For what ends a job that was accepted. That is the request's fault only if it asks for what the
/// model turns out to be unable to do.
http::HttpError failure_of(const std::exception_ptr& failure);

}  // namespace quern::api
