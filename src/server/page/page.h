#pragma once

#include "server/http/router.h"

namespace quern {

/// Serves the web page at "/" and its files under "/page/". None of them needs the API key.
void add_page_routes(http::Router& router);

}  // namespace quern
