#pragma once

#include "text/json_writer.h"
